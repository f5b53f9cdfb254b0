// The QR factorization.
#include "ops/linalg/linear_systems.h"
#include "ops/linalg/matrices.h"
#include "ops/tensor/rearranging.h"

namespace rl {
namespace {

using Input = const Tensor&;

// For a square R.
Tensor square_gradient(Input for_q, Input for_r, Input q, Input r) {
  const Tensor inner = times({r, transposed(for_r)}) - times({transposed(for_q), q});
  const Tensor outer = for_q + times({q, lower_part(inner) + transposed(lower_part(inner, -1))});
  return transposed(solve_triangular(r, transposed(outer), true));
}

// The columns of a wide matrix that lie beyond its square are Q times those of R.
Tensor gradient_of(size_t which, Input g, const Factors& factors) {
  const Tensor& q = factors[0];
  const Tensor& r = factors[1];
  const int64_t steps = r.size(-2);
  if (q.rank() < 2 || steps > r.size(-1)) {
    fail("linalg.qr has no derivative with mode='r', nor with mode='complete' for a matrix that is taller than wide");
  }
  const auto square = [&](Input x) { return slice(x, -1, 0, steps); };
  const auto beyond = [&](Input x) { return slice(x, -1, steps, INT64_MAX); };
  const Tensor for_r = which == 1 ? g : full(r.sizes(), 0, g.dtype());
  const Tensor for_q = which == 0 ? g : times({q, beyond(r), transposed(beyond(g))});
  return cat({square_gradient(for_q, square(for_r), q, square(r)), times({q, beyond(for_r)})}, -1);
}

Factors qr(Input a, const std::string& mode) {
  check_matrices("linalg.qr", a);
  if (mode != "reduced" && mode != "complete" && mode != "r") {
    fail("linalg.qr: the mode must be 'reduced', 'complete' or 'r', not '{}'", mode);
  }
  const int64_t m = a.size(-2);
  const int64_t n = a.size(-1);
  const int64_t inner = mode == "complete" ? m : std::min(m, n);
  const int64_t columns = mode == "r" ? 0 : inner;
  const Dims batch = batch_of_matrices(a);
  RoutineResults results({Routine::Qr, columns}, batch, {stacked_for_speed(a)}, m * (columns + n));
  Tensor q = results.next_matrix(m, columns);
  if (n == 0) q = q + identity_matrix(m, columns, q.dtype());
  const Factors factors{mode == "r" ? full({0}, 0, a.dtype()) : by_columns(q, a.dtype()),
                        by_columns(slice(results.next_matrix(m, n), -2, 0, inner), a.dtype())};
  return derive_factors(factors, a, [mode](Input matrix) { return qr(matrix, mode); }, gradient_of);
}

const Operators operators{
    {"linalg_qr(Tensor A, str mode='reduced') -> (Tensor Q, Tensor R)", qr, kExactOut},
};

}  // namespace
}  // namespace rl
