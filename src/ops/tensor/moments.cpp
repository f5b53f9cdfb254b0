// Two passes, since the mean of the squares would cancel badly. A sum drifts as it rounds, and the second pass would
// count that drift as spread, so the first is taken with digits to spare.
#include "ops/tensor/moments.h"

#include <array>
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
  variance = kept_mean(detached(centred) * detached(centred), axes);
  // This gradient has a mean of zero, so it may pass the subtraction by. That spares a pass over the array.
  if (tracks({x})) {
    record(variance, {x}, [count, saved = Saved(centred)](const Tensor& g, size_t, const Tensor&) {
      return saved.get() * (g * (2 / count));
    });
  }
}

// A variance that has overflowed gives NaN, and not a row of zeros.
Tensor Moments::inverse_deviation(double eps) const {
  return multiply_add(detached(variance), 0, 1) / sqrt(variance + eps);
}

// A backward pass keeps only the centred values, and multiplies again for the rest.
Tensor Moments::normalized(const Tensor& inverse, const Tensor& weight, const Tensor& bias) const {
  if (!weight) return bias ? centred * inverse + bias : centred * inverse;
  Tensor result;
  {
    const GradModeScope untracked(false);
    result = bias ? multiply_add(centred * inverse, weight, bias) : centred * inverse * weight;
  }
  const Tensor shift = bias ? bias : number(0);
  if (!tracks({centred, weight, shift})) return result;
  // With one factor for many elements, the gradients of both its parts come from one sum.
  const bool is_small = product(broadcast_shapes(inverse.sizes(), weight.sizes())) < centred.numel();
  const Tensor first = is_small ? inverse * weight : inverse;
  const Tensor second = is_small ? number(1) : weight;
  const auto rule = [is_small, saved = std::array{Saved(centred), Saved(first), Saved(second)}](
                        const Tensor& g, size_t input, const Tensor&) {
    if (input == 3) return g;
    if (input == 2) return g * (saved[0].get() * saved[1].get());
    return (is_small ? g : g * saved[2].get()) * saved[1 - input].get();
  };
  return record(result, {centred, first, second, shift}, rule);
}

}  // namespace rl
