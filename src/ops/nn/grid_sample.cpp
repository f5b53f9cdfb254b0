// Sampling images on a grid of positions.
#include "ops/nn/grid_sample.h"
#include "ops/nn/layers.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/rearranging.h"

namespace rl {
namespace {

using Input = const Tensor&;

// The numbers are PyTorch's.
enum class Interpolation : uint8_t { Linear, Nearest, Cubic };
enum class Outside : uint8_t { Zeros, Border, Reflection };

// Brings a position, in pixels, into the image.
Tensor confined(Tensor position, int64_t size, Outside outside, bool on_corners) {
  if (outside == Outside::Zeros) return position;
  if (outside == Outside::Reflection && size > 1) {
    const double edge = on_corners ? 0 : -0.5;
    const int64_t span = on_corners ? size - 1 : size;
    const Tensor phase = binary(Prim::Rem, abs(position - edge), 2 * span);
    position = where(phase > span, 2 * span - phase, phase) + edge;
  }
  return where(position > 0, where(position < size - 1, position, size - 1), 0);
}

Tap tap_at(Input pixel, Input weight, int64_t size) {
  const Tensor inside = (pixel >= 0) & (pixel <= size - 1);
  return {cast(where(inside, pixel, 0), DType::Int64), weight, inside};
}

std::vector<Tap> taps_at(Input coordinate, int64_t size, Interpolation method, Outside outside, bool on_corners) {
  Tensor position = on_corners ? (coordinate + 1) * (static_cast<double>(size - 1) / 2)
                               : (coordinate + 1) * (static_cast<double>(size) / 2) - 0.5;
  if (method != Interpolation::Cubic) position = confined(position, size, outside, on_corners);
  if (method == Interpolation::Nearest) return {tap_at(unary(Prim::Round, position), number(1), size)};
  if (method == Interpolation::Linear) return linear_taps(position, size);
  const Tensor before = unary(Prim::Floor, position);
  const Tensor share = position - before;
  std::vector<Tap> taps;
  for (const int step : {-1, 0, 1, 2}) {
    taps.push_back(tap_at(confined(before + step, size, outside, on_corners), cubic_weight(share - step, -0.75), size));
  }
  return taps;
}

Tensor grid_sample(Input x, Input grid, int64_t method, int64_t outside, bool on_corners) {
  const int64_t spatial = x.rank() - 2;
  if ((spatial != 2 && spatial != 3) || grid.rank() != x.rank() || grid.size(0) != x.size(0) ||
      grid.size(-1) != spatial || x.sizes().slice(2, x.rank()).contains(0)) {
    fail("grid_sample: grid {} does not fit input {}, which must be a batch of images or volumes", grid.sizes(),
         x.sizes());
  }
  if (grid.dtype() != x.dtype()) fail("grid_sample: input is {}, but grid is {}", x.dtype(), grid.dtype());
  if (method < 0 || method > (spatial == 2 ? 2 : 1) || outside < 0 || outside > 2) {
    fail("grid_sample: interpolation mode {} with padding mode {} is not available for input {}", method, outside,
         x.sizes());
  }
  std::vector<std::vector<Tap>> taps;
  taps.reserve(spatial);
  for (int64_t i = 0; i < spatial; ++i) {
    taps.push_back(taps_at(select(real_input("grid_sample", grid), -1, spatial - 1 - i), x.size(i + 2),
                           static_cast<Interpolation>(method), static_cast<Outside>(outside), on_corners));
  }
  const Tensor samples = sum_taps(widened(x), with_trailing_axes(iota(x.size(0)), spatial), taps);
  return laid_out(cast(move_axis(samples, -1, 1), x.dtype()), false);
}

Tensor affine_grid(Input theta, const Dims& sizes, bool on_corners) {
  const int64_t spatial = std::ssize(sizes) - 2;
  if ((spatial != 2 && spatial != 3) || theta.sizes() != Dims{sizes[0], spatial, spatial + 1}) {
    fail("affine_grid: theta of shape {} does not fit size {}", theta.sizes(), sizes);
  }
  const Tensor matrices = view(real_input("affine_grid", theta), replace_axes(theta, 1, 1, Dims(spatial, 1)));
  Tensor grid = select(matrices, -1, spatial);
  for (int64_t i = 0; i < spatial; ++i) {
    const int64_t size = sizes[spatial + 1 - i];
    const Tensor line = cast(iota(size) * 2 - (size - 1), grid.dtype()) / std::max<int64_t>(size - on_corners, 1);
    grid = grid + with_trailing_axes(line, i + 1) * select(matrices, -1, i);
  }
  return laid_out(cast(grid, theta.dtype()), false);
}

// `chosen` holds the batch and the index of one tap for each of the first axes.
Tensor sum_remaining(Input pixels, std::vector<Tensor> chosen, Input inside,
                     const std::vector<std::vector<Tap>>& taps) {
  if (chosen.size() > taps.size()) return where(unsqueeze(inside, -1), gather(pixels, chosen), 0);
  Tensor total;
  const std::vector<Tap>& options = taps[chosen.size() - 1];
  chosen.emplace_back();
  for (const Tap& tap : options) {
    chosen.back() = tap.index;
    const Tensor term = sum_remaining(pixels, chosen, inside & tap.inside, taps) * unsqueeze(tap.weight, -1);
    total = total ? total + term : term;
  }
  return total;
}

#define RL_SAMPLER "(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners) -> Tensor"

const Operators operators{
    {"grid_sampler" RL_SAMPLER, grid_sample},
    {"grid_sampler_2d" RL_SAMPLER, grid_sample},
    {"grid_sampler_3d" RL_SAMPLER, grid_sample},
    {"affine_grid_generator(Tensor theta, int[] size, bool align_corners) -> Tensor", affine_grid},
};

#undef RL_SAMPLER

}  // namespace

Tensor cubic_weight(const Tensor& distance, double slope) {
  const Tensor d = abs(distance);
  const Tensor far = where(d >= 2, 0, (((d - 5) * d + 8) * d - 4) * slope);
  return where(d <= 1, (d * (slope + 2) - (slope + 3)) * d * d + 1, far);
}

std::vector<Tap> linear_taps(const Tensor& position, int64_t size) {
  const Tensor before = unary(Prim::Floor, position);
  const Tensor share = position - before;
  return {tap_at(before, 1 - share, size), tap_at(before + 1, share, size)};
}

Tensor sum_taps(const Tensor& x, const Tensor& batch, const std::vector<std::vector<Tap>>& taps) {
  return sum_remaining(move_axis(x, 1, -1), {batch}, number(true), taps);
}

}  // namespace rl
