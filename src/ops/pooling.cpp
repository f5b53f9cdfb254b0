// Pooling is a reduction over a view of windows.
#include "ops/layers.h"

namespace rl {
namespace {

using Input = const Tensor&;
using Setting = const Dims&;
using Stride = const std::optional<Dims>&;

// How the windows lie along one axis.
struct Window {
  int64_t axis;
  int64_t size;
  int64_t stride;
  int64_t padding;
  int64_t dilation;
  int64_t count;

  // From the start of the padding to the end of the last window.
  int64_t reach() const { return (count - 1) * stride + (size - 1) * dilation + 1; }
};

using Windows = SmallVector<Window, 3>;

void check_pooled(std::string_view op, Input x, int64_t spatial) {
  check_spatial_rank(op, x, spatial);
  if (x.sizes().slice(x.rank() - spatial - 1, x.rank()).contains(0)) {
    fail("{}{}d: only the batch of input {} may be empty", op, spatial, x.sizes());
  }
}

Windows place_windows(std::string_view op, Input x, int64_t spatial, Setting kernel, Stride stride, Setting padding,
                      Setting dilation, bool ceil_mode) {
  check_pooled(op, x, spatial);
  const Dims sizes = per_axis(op, "kernel_size", kernel, spatial);
  const Dims strides = stride && !stride->empty() ? per_axis(op, "stride", *stride, spatial) : sizes;
  const Dims edges = per_axis(op, "padding", padding, spatial);
  const Dims dilations = per_axis(op, "dilation", dilation, spatial);
  Windows placed;
  for (int64_t i = 0; i < spatial; ++i) {
    if (std::min({sizes[i], strides[i], dilations[i]}) <= 0 ||
        std::max({sizes[i], strides[i], dilations[i]}) > INT32_MAX) {
      fail("{}: kernel_size {}, stride {} and dilation {} must be positive 32-bit ints", op, sizes, strides, dilations);
    }
    if (edges[i] < 0 || edges[i] > sizes[i] / 2) {
      fail("{}: padding {} must be between 0 and half of kernel_size {}", op, edges, sizes);
    }
    const int64_t length = x.size(i - spatial);
    const int64_t room = length + 2 * edges[i] - (sizes[i] - 1) * dilations[i] - 1 + (ceil_mode ? strides[i] - 1 : 0);
    if (room < 0) fail("{}: input {} is too small for kernel_size {} with padding {}", op, x.sizes(), sizes, edges);
    int64_t count = room / strides[i] + 1;
    if (ceil_mode && (count - 1) * strides[i] >= length + edges[i]) --count;  // no window starts in the far padding
    placed.push_back({x.rank() - spatial + i, sizes[i], strides[i], edges[i], dilations[i], count});
  }
  return placed;
}

Tensor reduce_windows(Prim reduction, Input x, const Windows& placed, Scalar fill) {
  const Dims none(x.rank());
  Dims low = none;
  Dims high = none;
  for (const Window& window : placed) {
    low[window.axis] = window.padding;
    high[window.axis] = std::max<int64_t>(window.reach() - window.padding - x.size(window.axis), 0);
  }
  Tensor source = low == none && high == none ? x : pad(x, low, high, fill);
  Dims axes;
  for (const Window& window : placed) {
    axes.push_back(source.rank());
    source = windows(source, window.axis, window.size, window.stride, window.dilation);
  }
  return reduce(reduction, source, axes, false);
}

Tensor pooled_like(Input x, int64_t spatial, Input result) {
  return laid_out(cast(result, x.dtype()), x.rank() == spatial + 2 && is_channels_last(x));
}

template <int64_t spatial>
Tensor max_pool(Input x, Setting kernel, Stride stride, Setting padding, Setting dilation, bool ceil_mode) {
  const Windows placed = place_windows("max_pool", x, spatial, kernel, stride, padding, dilation, ceil_mode);
  if (x.dtype() == DType::Bool) refuse_dtype("max_pool", x.dtype());
  return pooled_like(x, spatial, reduce_windows(Prim::ReduceMax, x, placed, Scalar::lowest(x.dtype())));
}

// How many of each window's places count. What hangs over the padding's far edge never does.
Tensor window_areas(Input x, const Windows& placed, bool count_padding) {
  int64_t uniform = 1;
  Tensor varying;
  for (const Window& window : placed) {
    const int64_t first = count_padding ? 0 : window.padding;
    const int64_t end = x.size(window.axis) + 2 * window.padding - first;
    if (first == 0 && window.reach() <= end) {
      uniform *= window.size;
      continue;
    }
    Dims shape(x.rank() - window.axis, 1);
    shape[0] = window.count;
    const Tensor starts = view(iota(window.count), shape) * window.stride;
    const Tensor lengths = minimum(starts + window.size, end) - maximum(starts, first);
    varying = varying ? varying * lengths : lengths;
  }
  return varying ? varying * uniform : number(uniform);
}

Tensor average_windows(Input x, const Windows& placed, bool count_padding, std::optional<int64_t> divisor) {
  if (divisor == 0) fail("avg_pool: divisor_override must not be zero");
  const Tensor sums =
      reduce_windows(Prim::ReduceSum, x.dtype() == DType::Int64 ? x : real_input("avg_pool", x), placed, 0);
  const Tensor areas = divisor ? number(*divisor) : window_areas(x, placed, count_padding);
  return pooled_like(x, static_cast<int64_t>(placed.size()), apply(Prim::Div, sums.dtype(), {sums, areas}));
}

template <int64_t spatial>
Tensor avg_pool(Input x, Setting kernel, Stride stride, Setting padding, bool ceil_mode, bool count_padding,
                std::optional<int64_t> divisor) {
  return average_windows(x, place_windows("avg_pool", x, spatial, kernel, stride, padding, {1}, ceil_mode),
                         count_padding, divisor);
}

Tensor avg_pool1d(Input x, Setting kernel, Stride stride, Setting padding, bool ceil_mode, bool count_padding) {
  return avg_pool<1>(x, kernel, stride, padding, ceil_mode, count_padding, std::nullopt);
}

// Bins of unequal lengths, which may overlap by one element.
Tensor average_bins(Input x, int64_t axis, int64_t count) {
  const auto length = static_cast<__int128>(x.size(axis));
  std::vector<Tensor> bins;
  bins.reserve(count);
  for (int64_t i = 0; i < count; ++i) {
    const auto start = static_cast<int64_t>(i * length / count);
    const auto stop = static_cast<int64_t>(((i + 1) * length + count - 1) / count);
    bins.push_back(kept_mean(slice(x, axis, start, stop), {axis}));
  }
  return concat(bins, axis);
}

Tensor adaptive_average(int64_t spatial, Input x, Setting output_size) {
  constexpr std::string_view op = "adaptive_avg_pool";
  check_spatial_rank(op, x, spatial);
  const Dims counts = per_axis(op, "output_size", output_size, spatial);
  Dims shape = x.sizes().slice(0, x.rank() - spatial);
  shape.append(counts);
  Tensor source = real_input(op, x);
  if (check_shape(shape) == 0) return full(shape, 0, x.dtype());
  check_pooled(op, x, spatial);
  Windows even;
  for (int64_t axis = x.rank() - spatial; axis < x.rank(); ++axis) {
    if (x.size(axis) % shape[axis] != 0) source = average_bins(source, axis, shape[axis]);
    const int64_t size = source.size(axis) / shape[axis];
    if (size > 1) even.push_back({axis, size, size, 0, 1, shape[axis]});
  }
  return pooled_like(x, spatial, reduce_windows(Prim::ReduceSum, source, even, 0) / window_areas(source, even, true));
}

const Operators operators{
    {"max_pool1d(Tensor self, int[1] kernel_size, int[1]? stride=None, int[1] padding=0, int[1] dilation=1, "
     "bool ceil_mode=False) -> Tensor",
     max_pool<1>},
    {"max_pool2d(Tensor self, int[2] kernel_size, int[2]? stride=None, int[2] padding=0, int[2] dilation=1, "
     "bool ceil_mode=False) -> Tensor",
     max_pool<2>},
    {"max_pool3d(Tensor self, int[3] kernel_size, int[3]? stride=None, int[3] padding=0, int[3] dilation=1, "
     "bool ceil_mode=False) -> Tensor",
     max_pool<3>},
    {"avg_pool1d(Tensor self, int[1] kernel_size, int[1]? stride=None, int[1] padding=0, bool ceil_mode=False, "
     "bool count_include_pad=True) -> Tensor",
     avg_pool1d},
    {"avg_pool2d(Tensor self, int[2] kernel_size, int[2]? stride=None, int[2] padding=0, bool ceil_mode=False, "
     "bool count_include_pad=True, int? divisor_override=None) -> Tensor",
     avg_pool<2>},
    {"avg_pool3d(Tensor self, int[3] kernel_size, int[3]? stride=None, int[3] padding=0, bool ceil_mode=False, "
     "bool count_include_pad=True, int? divisor_override=None) -> Tensor",
     avg_pool<3>},
    {"adaptive_avg_pool1d(Tensor self, int[1] output_size) -> Tensor",
     +[](Input x, Setting size) { return adaptive_average(1, x, size); }},
    {"adaptive_avg_pool2d(Tensor self, int[2] output_size) -> Tensor",
     +[](Input x, Setting size) { return adaptive_average(2, x, size); }},
    {"adaptive_avg_pool3d(Tensor self, int[3] output_size) -> Tensor",
     +[](Input x, Setting size) { return adaptive_average(3, x, size); }},
};

}  // namespace
}  // namespace rl
