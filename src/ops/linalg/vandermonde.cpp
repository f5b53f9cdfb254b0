// Matrices whose rows are the powers of a number.
#include "graph/views.h"
#include "ops/python/python.h"
#include "ops/tensor/elementwise.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

// The powers of each element from 0 up, on a new last axis.
Tensor powers(const Tensor& x, int64_t count) {
  const Tensor column = unsqueeze(accumulable(x), -1);
  const Tensor factors = where(eq(iota(count), 0), 1, widened(column));
  return contiguous_copy(cast(call_operator("aten::cumprod", {factors, -1}).as_tensor(), column.dtype()));
}

Tensor batched_vandermonde(const Tensor& x, std::optional<int64_t> wanted) {
  if (is_half(x.dtype()) || x.dtype() == DType::Bool) refuse_dtype("linalg.vander", x.dtype());
  const Tensor points = at_least_vector(x);
  const int64_t count = wanted.value_or(points.size(-1));
  if (count <= 1) fail("linalg.vander: N must be greater than 1, not {}", count);
  return powers(points, count);
}

Tensor vandermonde(const Tensor& x, std::optional<int64_t> count, bool is_rising) {
  if (x.rank() != 1) fail("vander: expected a vector, but got shape {}", x.sizes());
  const Tensor rising = powers(x, check_shape({count.value_or(x.numel())}));
  return is_rising ? rising : contiguous_copy(reversed(rising, -1));
}

const Operators operators{
    {"linalg_vander(Tensor x, *, int? N=None) -> Tensor", batched_vandermonde},
    {"vander(Tensor x, int? N=None, bool increasing=False) -> Tensor", vandermonde},
};

}  // namespace
}  // namespace rl
