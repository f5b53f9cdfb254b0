// The square root of a symmetric matrix, and the polar decomposition A = U H, whose H is the root of A' A.
#include "ops/linalg/eigenvalues.h"
#include "ops/linalg/linear_systems.h"
#include "ops/linalg/matrices.h"
#include "ops/linalg/singular_values.h"

namespace rl {
namespace {

using Input = const Tensor&;

Tensor symmetric_part(Input x) { return (x + transposed(x)) * 0.5; }

// X with R X + X R = G, which takes the gradient of a root R to that of its square. Going through the derivatives of
// eigenvectors instead would divide by zero where two eigenvalues are equal.
Tensor through_root(Input root, Input g) {
  const Factors factors = symmetric_eigenvectors(root, false);
  const Tensor& vectors = factors[1];
  const Tensor sums = unsqueeze(factors[0], -1) + unsqueeze(factors[0], -2);
  return times({vectors, times({transposed(vectors), symmetric_part(g), vectors}) / sums, transposed(vectors)});
}

Factors square_root(Input a) {
  check_square("linalg.matrix_sqrth", a);
  const Factors factors = symmetric_eigenvectors(cast(detached(a), working_dtype(a)), false);
  const Tensor scaled = factors[1] * unsqueeze(sqrt(maximum(factors[0], 0)), -2);
  const Tensor root = contiguous_copy(cast(symmetric_part(times({scaled, transposed(factors[1])})), a.dtype()));
  return derive_factors({root}, a, square_root,
                        [](size_t, Input g, const Factors& known) { return through_root(known[0], g); });
}

Tensor polar_gradient(size_t which, Input g, const Factors& factors) {
  const Tensor& u = factors[0];
  const Tensor& h = factors[1];
  if (which == 1) return times({u, h, through_root(h, g)}) * 2;
  const Tensor direct = transposed(solve_general(h, transposed(g)));
  return direct - times({u, h, through_root(h, times({transposed(u), direct}))}) * 2;
}

Factors polar(Input a) {
  check_matrices("linalg.polar", a);
  if (a.size(-2) < a.size(-1)) fail("linalg.polar: shape {} has more columns than rows", a.sizes());
  const Factors factors = singular_value_decomposition(cast(detached(a), working_dtype(a)), false);
  const Tensor h = symmetric_part(times({transposed(factors[2]) * unsqueeze(factors[1], -2), factors[2]}));
  const auto finished = [&](Input x) { return contiguous_copy(cast(x, a.dtype())); };
  return derive_factors({finished(times({factors[0], factors[2]})), finished(h)}, a, polar, polar_gradient);
}

const Operators operators{
    {"linalg_matrix_sqrth(Tensor self) -> Tensor", +[](Input a) { return square_root(a)[0]; }},
    {"linalg_polar(Tensor A) -> (Tensor U, Tensor H)", polar, kExactOut},
};

}  // namespace
}  // namespace rl
