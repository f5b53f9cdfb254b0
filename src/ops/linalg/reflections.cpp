// Orthogonal matrices as products of Householder's reflections, in LAPACK's packed form: reflection i is
// I - tau[i] v v', where v is column i of a matrix below its diagonal, with a 1 on the diagonal.
#include "autograd/derivatives.h"
#include "ops/linalg/linear_systems.h"
#include "ops/linalg/matrices.h"

namespace rl {
namespace {

using Input = const Tensor&;

std::pair<Tensor, Tensor> factorize(Input a) {
  check_matrices("geqrf", a);
  const int64_t m = a.size(-2);
  const int64_t n = a.size(-1);
  RoutineResults results({Routine::Qr, -1}, batch_of_matrices(a), {stacked_for_speed(a)}, m * n + std::min(m, n));
  const Tensor packed = by_columns(results.next_matrix(m, n), a.dtype());
  return {packed, contiguous_copy(cast(results.next({std::min(m, n)}), a.dtype()))};
}

void check_reflections(std::string_view op, Input packed, Input tau) {
  check_matrices(op, packed);
  if (tau.dtype() != packed.dtype() || tau.rank() != packed.rank() - 1 ||
      tau.sizes().slice(0, tau.rank() - 1) != batch_of_matrices(packed) ||
      tau.size(-1) > std::min(packed.size(-1), packed.size(-2))) {
    fail("{}: tau {}{} does not fit reflections {}{}", op, tau.dtype(), tau.sizes(), packed.dtype(), packed.sizes());
  }
}

// Q x or Q' x. The product Q of all reflections is I - V T V' for a triangular T, as Schreiber and Van Loan showed,
// and T = (I + D U)^-1 D, with tau on the diagonal of D, and U the part of V' V above the diagonal.
Tensor reflected(Input packed, Input tau, Input x, bool transposes) {
  const DType dtype = working_dtype(packed);
  const int64_t count = tau.size(-1);
  const Tensor vectors =
      lower_part(cast(slice(packed, -1, 0, count), dtype), -1) + identity_matrix(packed.size(-2), count, dtype);
  const Tensor factors = unsqueeze(cast(tau, dtype), -1);
  const Tensor system = factors * times({transposed(vectors), vectors});
  const Tensor given = cast(x, dtype);
  const Tensor shares = solve_triangular(system, factors * times({transposed(vectors), given}), !transposes, true);
  return by_columns(given - times({vectors, shares}), packed.dtype());
}

Tensor product_of_reflections(Input packed, Input tau) {
  check_reflections("linalg.householder_product", packed, tau);
  if (packed.size(-2) < packed.size(-1)) fail("linalg.householder_product: shape {} is too wide", packed.sizes());
  return reflected(packed, tau, identity_matrix(packed.size(-2), packed.size(-1), packed.dtype()), false);
}

Tensor multiply(Input packed, Input tau, Input x, bool left, bool transposes) {
  check_reflections("ormqr", packed, tau);
  if (x.dtype() != packed.dtype() || x.rank() != packed.rank() || batch_of_matrices(x) != batch_of_matrices(packed) ||
      x.size(left ? -2 : -1) != packed.size(-2) || tau.size(-1) != std::min(packed.size(-2), packed.size(-1))) {
    fail("ormqr: {}{} or tau {} does not fit reflections {}{}", x.dtype(), x.sizes(), tau.sizes(), packed.dtype(),
         packed.sizes());
  }
  if (left) return reflected(packed, tau, x, transposes);
  return by_columns(transposed(reflected(packed, tau, transposed(x), !transposes)), x.dtype());
}

const Operators operators{
    {"geqrf(Tensor self) -> (Tensor a, Tensor tau)",
     +[](Input a) {
       const auto [packed, tau] = factorize(a);
       return std::pair(refuse_derivative(packed, {&a, 1}, "geqrf"), refuse_derivative(tau, {&a, 1}, "geqrf"));
     }},
    {"linalg_householder_product(Tensor input, Tensor tau) -> Tensor", product_of_reflections},
    {"orgqr(Tensor self, Tensor input2) -> Tensor", product_of_reflections},
    {"ormqr(Tensor self, Tensor input2, Tensor input3, bool left=True, bool transpose=False) -> Tensor", multiply},
};

}  // namespace
}  // namespace rl
