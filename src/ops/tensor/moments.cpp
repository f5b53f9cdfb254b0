// Two passes, since the mean of the squares would cancel badly. A sum drifts as it rounds, and the second pass would
// count that drift as spread, so the first is taken with digits to spare.
#include "ops/tensor/moments.h"

#include "autograd/derivatives.h"
#include "ops/nn/layers.h"
#include "ops/tensor/reductions.h"

namespace rl {

Tensor precise_mean(const Tensor& x, const Dims& axes) {
  const int64_t count = count_over(x, axes);
  if (x.dtype() != DType::Float64) return sum_over(cast(x, DType::Float64), axes, true) / count;
  // With no wider type, the mean of what an estimate leaves is its drift.
  const Tensor estimate = sum_over(detached(x), axes, true) / count;
  return estimate + sum_over(x - estimate, axes, true) / count;
}

Moments::Moments(const Tensor& x, const Dims& axes) : mean(cast(precise_mean(detached(x), axes), x.dtype())) {
  const auto count = static_cast<double>(count_over(x, axes));
  // The gradient has no need of float64.
  if (tracks({x})) {
    record(mean, {x},
           [count, sizes = x.sizes()](const Tensor& g, size_t, const Tensor&) { return expand(g / count, sizes); });
  }
  centred = x - mean;
  variance = kept_mean(centred * centred, axes);
}

// A variance that has overflowed gives NaN, and not a row of zeros.
Tensor Moments::inverse_deviation(double eps) const {
  return multiply_add(detached(variance), 0, 1) / sqrt(variance + eps);
}

Tensor Moments::standardized(double eps) const { return centred * inverse_deviation(eps); }

}  // namespace rl
