// The corrected two-pass algorithm. A sum drifts as it rounds, so the first pass gives only an estimate of the mean.
// The second takes the mean of the residuals, which is that drift, and of their squares, which count it too:
//
//   mean = estimate + drift        variance = mean(residual * residual) - drift * drift
#include "ops/moments.h"

#include <bit>
#include <cmath>

#include "graph/derivatives.h"
#include "ops/layers.h"
#include "ops/reductions.h"

namespace rl {

Moments::Moments(const Tensor& x, const Dims& axes) {
  const auto count = static_cast<double>(count_over(x, axes));
  const double largest = largest_finite(x.dtype());
  const double half_range = std::ldexp(1, std::ilogb(largest) / 2);
  {
    const GradModeScope untracked(false);
    // Scaling by a power of two is exact, and keeps the sum from overflowing.
    const double scale = 1 / static_cast<double>(std::bit_ceil(static_cast<uint64_t>(count)));
    const Tensor estimate = maximum(minimum(sum_over(x * scale, axes, true) / (count * scale), largest), -largest);
    // So too for the squares: beside a huge mean, even its drift would overflow.
    const Tensor unit =
        apply(Prim::Select, x.dtype(), {abs(estimate) > std::cbrt(largest), number(half_range), number(1)});
    const Tensor residual = multiply_add(x, 1 / unit, -estimate / unit);
    const Tensor drift = sum_over(residual, axes, true) / count;
    variance = maximum(sum_over(residual * residual, axes, true) / count - drift * drift, 0) * unit * unit;
    // Beside a small mean the residuals are rounded, and the estimate is the better of the two.
    mean = where(variance > estimate * estimate, estimate, estimate + drift * unit);
  }
  if (!tracks({x})) {
    centred = x - mean;
    return;
  }
  record(mean, {x},
         [count, sizes = x.sizes()](const Tensor& g, size_t, const Tensor&) { return expand(g / count, sizes); });
  centred = x - mean;
  record(variance, {centred}, [count, saved = Saved(centred)](const Tensor& g, size_t, const Tensor&) {
    return g * (2 / count) * saved.get();
  });
}

// A variance that has overflowed gives NaN, and not a row of zeros.
Tensor Moments::inverse_deviation(double eps) const { return 1 / sqrt(variance + eps) + detached(variance) * 0; }

Tensor Moments::standardized(double eps) const { return centred * inverse_deviation(eps); }

}  // namespace rl
