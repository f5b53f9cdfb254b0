// Pooling is a reduction over a view of windows.
#include "autograd/derivatives.h"
#include "ops/nn/layers.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/rearranging.h"
#include "ops/tensor/reductions.h"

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
  int64_t reach() const { return (count - 1) * stride + span(); }
  int64_t span() const { return (size - 1) * dilation + 1; }
  // The most windows that span one element.
  int64_t overlap() const { return ceil_div(span(), stride); }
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
    // A lone window has no use for its stride, and its gradient is simplest if that is its span.
    const int64_t step = count == 1 ? std::max(length + edges[i], (sizes[i] - 1) * dilations[i] + 1) : strides[i];
    placed.push_back({x.rank() - spatial + i, sizes[i], step, edges[i], dilations[i], count});
  }
  return placed;
}

// Each element's gradient comes from the few windows that reach it. Along an axis, the elements are cut into runs of
// one stride: element r of run q lies in window q - j at j * stride + r. `winners` has the place of a maximum in its
// window.
Tensor spread_to_windows(Tensor gradient, Tensor winners, const Windows& placed, const Dims& sizes) {
  // While it is small, the gradient takes the layout that the planner has given the input.
  if (winners) gradient = where(winners >= 0, gradient, 0);
  Dims edges(sizes.size());
  for (const Window& window : placed) edges[window.axis] = window.overlap() - 1;
  if (edges != Dims(sizes.size())) {
    gradient = pad(gradient, edges, edges, 0);
    if (winners) winners = pad(winners, edges, edges, -1);
  }
  Dims runs = gradient.sizes();
  Dims among;
  Tensor places = full({}, 0, DType::Int32);
  Tensor is_tap = full({}, true, DType::Bool);
  for (const Window& window : placed) {
    const int64_t axis = window.axis + std::ssize(among);
    const int64_t overlap = window.overlap();
    gradient = unsqueeze(windows(gradient, axis, overlap, 1), axis + 1);
    if (winners) winners = unsqueeze(windows(winners, axis, overlap, 1), axis + 1);
    runs[window.axis] = gradient.size(axis) * window.stride;
    among.push_back(std::ssize(sizes) + std::ssize(placed) + std::ssize(among));
  }
  Dims shape = gradient.sizes();
  for (size_t i = 0; i < placed.size(); ++i) {
    const Window& window = placed[i];
    const auto counting = [&](int64_t axis, int64_t count) {
      return with_trailing_axes(cast(iota(count), DType::Int32), gradient.rank() - axis - 1);
    };
    const int64_t within_run = window.axis + static_cast<int64_t>(i) + 1;
    shape[within_run] = window.stride;
    const Tensor place = counting(within_run, window.stride) +
                         (window.overlap() - 1 - counting(among[i], window.overlap())) * window.stride;
    places = places * (window.overlap() * window.stride) + place;
    if (window.size != window.overlap() * window.stride) {
      is_tap = is_tap & (place < window.span()) & eq(binary(Prim::Rem, place, window.dilation), 0);
    }
  }
  // Left to the operands' strides, a run's places might not lie beside the run.
  const auto in_order = [&](Input x) { return contiguous_copy(expand(x, shape)); };
  const Tensor parts =
      winners ? where(eq(in_order(winners), places), gradient, 0) : where(is_tap, in_order(gradient), 0);
  Tensor spread = reshape(reduce(Prim::ReduceSum, parts, among, false), runs);
  Dims missing(sizes.size());
  for (const Window& window : placed) {
    missing[window.axis] = std::max<int64_t>(window.padding + sizes[window.axis] - runs[window.axis], 0);
  }
  if (missing != Dims(sizes.size())) spread = pad(spread, Dims(sizes.size()), missing, 0);
  for (const Window& window : placed) {
    spread = slice(spread, window.axis, window.padding, window.padding + sizes[window.axis]);
  }
  return spread;
}

// The elements of each window are on new last axes.
Tensor padded_windows(Input x, const Windows& placed, Scalar fill) {
  const Dims none(x.rank());
  Dims low = none;
  Dims high = none;
  for (const Window& window : placed) {
    low[window.axis] = window.padding;
    high[window.axis] = std::max<int64_t>(window.reach() - window.padding - x.size(window.axis), 0);
  }
  Tensor source = low == none && high == none ? x : pad(x, low, high, fill);
  for (const Window& window : placed) {
    source = windows(source, window.axis, window.size, window.stride, window.dilation);
  }
  return source;
}

Dims window_axes(int64_t rank, const Windows& placed) {
  return all_axes(rank + placed.size()).slice(rank, rank + placed.size());
}

// The place of each window's first maximum, counted as spread_to_windows counts.
Tensor first_maxima(Input x, Input maxima, const Windows& placed, Scalar fill) {
  const Tensor elements = padded_windows(x, placed, fill);
  Tensor places = full({}, 0, DType::Int32);
  for (const Window& window : placed) {
    places = unsqueeze(places, -1) * (window.overlap() * window.stride) +
             cast(iota(window.size), DType::Int32) * window.dilation;
  }
  const Tensor reaches = eq(elements, with_trailing_axes(maxima, std::ssize(placed))) | ne(elements, elements);
  return reduce(Prim::ReduceMin, where(reaches, places, INT32_MAX), window_axes(x.rank(), placed), false);
}

Tensor reduce_windows(Prim reduction, Input x, const Windows& placed, Scalar fill) {
  Tensor result = reduce(reduction, padded_windows(detached(x), placed, fill), window_axes(x.rank(), placed), false);
  if (!tracks({x})) return result;
  const bool takes_maxima = reduction == Prim::ReduceMax;
  // The winners are found while the input is at hand, and take less memory than it.
  const Saved winners = takes_maxima ? Saved(first_maxima(detached(x), result, placed, fill)) : Saved();
  const auto rule = [=, sizes = x.sizes()](Input g, size_t, Input) {
    return spread_to_windows(g, winners.get(), placed, sizes);
  };
  return with_role(record(result, {x}, rule, takes_maxima),
                   takes_maxima ? AutogradNode::Role::Picks : AutogradNode::Role::Other);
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
  const Windows placed = place_windows("avg_pool", x, spatial, kernel, stride, padding, {1}, ceil_mode);
  const Dims taps = per_axis("avg_pool", "kernel_size", kernel, spatial);
  if (spatial == 3 && !std::ranges::equal(taps, x.sizes().slice(x.rank() - 3, x.rank()), std::less_equal<>())) {
    fail("avg_pool3d: kernel_size {} is larger than input {}", kernel, x.sizes());
  }
  return average_windows(x, placed, count_padding, divisor);
}

Tensor avg_pool1d(Input x, Setting kernel, Stride stride, Setting padding, bool ceil_mode, bool count_padding) {
  return avg_pool<1>(x, kernel, stride, padding, ceil_mode, count_padding, std::nullopt);
}

// For each i, the sum of x along the axis from starts[i] up to stops[i]. No run is longer than `longest`.
Tensor sum_runs(Input x, int64_t axis, Input starts, Input stops, int64_t longest) {
  const Tensor places = starts + unsqueeze(iota(longest), 1);
  const Tensor is_inside = with_trailing_axes(contiguous_copy(places < stops), x.rank() - axis - 1);
  return sum_over(where(is_inside, take_slices(x, axis, minimum(places, x.size(axis) - 1)), 0), {axis});
}

// Part i of `parts` equal ones of a length touches the elements from the first of these up to the second.
std::pair<Tensor, Tensor> touched_by_parts(int64_t length, int64_t parts) {
  const auto divided = [&](Input x) { return apply(Prim::Div, DType::Int64, {x, number(parts)}); };
  return {divided(iota(parts) * length), divided(iota(parts) * length + (length + parts - 1))};
}

// Bins of unequal lengths, which may overlap by one element. The bins that hold an element are a run too, so the
// gradient is the same kind of sum.
Tensor average_bins(Input x, int64_t axis, int64_t count) {
  const int64_t length = x.size(axis);
  check_shape({length, count});
  const auto sum_into = [axis](Input from, int64_t parts) {
    const auto [starts, stops] = touched_by_parts(from.size(axis), parts);
    return sum_runs(from, axis, starts, stops, ceil_div(from.size(axis), parts) + 1);
  };
  const auto per_element = [=, trailing = x.rank() - axis - 1](Input sums) {
    const auto [starts, stops] = touched_by_parts(length, count);
    return sums / with_trailing_axes(cast(stops - starts, sums.dtype()), trailing);
  };
  Tensor means = per_element(sum_into(detach(x), count));
  if (!tracks({x})) return means;
  return record(means, {x}, [=](Input g, size_t, Input) { return sum_into(per_element(g), length); });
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

// The largest element of each window, and its place in its plane: the first of equals, or the last NaN. For each
// spatial axis, `coordinates` holds those of the windows' elements, [planes or 1, windows, size], or one that is out of
// range.
ValuesAndIndices locate_maxima(Input x, const std::vector<Tensor>& coordinates) {
  if (x.dtype() == DType::Bool) refuse_dtype("max_pool", x.dtype());
  const int64_t spatial = std::ssize(coordinates);
  const int64_t lead = x.rank() - spatial;
  const int64_t area = product(x.sizes().slice(lead, x.rank()));
  const Tensor planes = reshape(x, {product(x.sizes().slice(0, lead)), area});
  Tensor places = number(0);
  Tensor inside = number(true);
  Dims counts;
  Dims within;
  for (int64_t i = 0; i < spatial; ++i) {
    Dims shape(2 * spatial + 1, 1);
    shape[0] = coordinates[i].size(0);
    shape[1 + i] = coordinates[i].size(1);
    shape[1 + spatial + i] = coordinates[i].size(2);
    const Tensor coordinate = reshape(coordinates[i], shape);
    places = places * x.size(lead + i) + coordinate;
    inside = inside & (coordinate >= 0) & (coordinate < x.size(lead + i));
    counts.push_back(coordinates[i].size(1));
    within.push_back(spatial + 1 + i);
  }
  const auto elements_at = [&](Input index) {
    return gather(planes, std::vector{with_trailing_axes(iota(planes.size(0)), index.rank() - 1), index});
  };
  const Scalar lowest = Scalar::lowest(x.dtype());
  const Tensor values = where(inside, elements_at(where(inside, places, 0)), lowest);
  const Tensor peaks = inside & eq(values, reduce(Prim::ReduceMax, values, within, true));
  const Tensor first_peak = reduce(Prim::ReduceMin, where(peaks, places, area), within, false);
  const Tensor last_nan = reduce(Prim::ReduceMax, where(ne(values, values), places, -1), within, false);
  const Tensor index = where(last_nan >= 0, last_nan, first_peak);
  const auto arranged = [&](Input result) {
    return laid_out(reshape(result, replace_axes(x, lead, x.rank(), counts)), lead == 2 && is_channels_last(x));
  };
  return {arranged(where(index < area, elements_at(minimum(index, area - 1)), lowest)), arranged(index)};
}

// The coordinates of windows, from their starts.
Tensor spanning(Input starts, Input steps) {
  return unsqueeze(starts.rank() == 1 ? unsqueeze(starts, 0) : starts, 2) + steps;
}

template <int64_t spatial>
ValuesAndIndices max_pool_with_indices(Input x, Setting kernel, Stride stride, Setting padding, Setting dilation,
                                       bool ceil_mode) {
  std::vector<Tensor> coordinates;
  for (const Window& window : place_windows("max_pool", x, spatial, kernel, stride, padding, dilation, ceil_mode)) {
    coordinates.push_back(
        spanning(iota(window.count) * window.stride - window.padding, iota(window.size) * window.dilation));
  }
  return locate_maxima(x, coordinates);
}

template <int64_t spatial>
ValuesAndIndices adaptive_max_pool(Input x, Setting output_size) {
  constexpr std::string_view op = "adaptive_max_pool";
  check_pooled(op, x, spatial);
  if (!is_floating(x.dtype())) refuse_dtype(op, x.dtype());
  std::vector<Tensor> coordinates;
  for (const int64_t count : per_axis(op, "output_size", output_size, spatial)) {
    const int64_t length = x.size(std::ssize(coordinates) - spatial);
    const int64_t divisor = std::max<int64_t>(count, 1);
    const Tensor starts = binary(Prim::Div, iota(count) * length, divisor);
    const Tensor lasts = binary(Prim::Div, iota(count) * length + (length - 1), divisor);
    const int64_t longest = length / divisor + (length % divisor == 0 ? 0 : 2);
    coordinates.push_back(minimum(spanning(starts, iota(longest)), unsqueeze(lasts, 1)));
  }
  return locate_maxima(x, coordinates);
}

// The windows are spread evenly, after a shift by each plane's random sample.
template <int64_t spatial>
ValuesAndIndices fractional_max_pool(Input x, Setting kernel, Setting counts, Input samples) {
  constexpr std::string_view op = "fractional_max_pool";
  check_pooled(op, x, spatial);
  const int64_t batch = x.rank() == spatial + 2 ? x.size(0) : 1;
  if (samples.rank() != 3 || samples.size(0) < batch || samples.size(1) != x.size(-spatial - 1) ||
      samples.size(2) != spatial || samples.dtype() != x.dtype()) {
    fail("{}: random samples {}{} do not fit input {}{}", op, samples.dtype(), samples.sizes(), x.dtype(), x.sizes());
  }
  std::vector<Tensor> coordinates;
  for (int64_t i = 0; i < spatial; ++i) {
    const int64_t size = per_axis(op, "kernel_size", kernel, spatial)[i];
    const int64_t count = per_axis(op, "output_size", counts, spatial)[i];
    if (size <= 0 || count < 0 || count - 1 > x.size(i - spatial) - size) {
      fail("{}: {} windows of size {} do not fit input {}", op, counts, kernel, x.sizes());
    }
    const int64_t room = x.size(i - spatial) - size;
    const Tensor shift =
        unsqueeze(flatten(select(slice(real_input(op, samples), 0, 0, batch), 2, spatial == 2 ? 1 - i : i)), 1);
    const double step = count > 1 ? static_cast<double>(room) / static_cast<double>(count - 1) : 0;
    const Tensor starts = cast((iota(count) + shift) * step, DType::Int64) - cast(shift * step, DType::Int64);
    coordinates.push_back(spanning(where(eq(iota(count), count - 1), room, starts), iota(size)));
  }
  return locate_maxima(x, coordinates);
}

template <int64_t spatial>
Tensor max_unpool(Input x, Input indices, Setting output_size) {
  constexpr std::string_view op = "max_unpool";
  check_pooled(op, x, spatial);
  if (indices.sizes() != x.sizes() || indices.dtype() != DType::Int64) {
    fail("max_unpool: the indices must be int64{}, not {}{}", x.sizes(), indices.dtype(), indices.sizes());
  }
  const Dims sizes = per_axis(op, "output_size", output_size, spatial);
  const int64_t lead = x.rank() - spatial;
  const int64_t area = check_shape(sizes);
  const Tensor places = checked_index({op, kRuntimeError}, flatten(indices, lead), lead, area);
  const Tensor planes = scatter(full(replace_axes(x, lead, x.rank(), {area}), 0, x.dtype()),
                                coordinates_along(lead, places), flatten(x, lead), Prim::Copy);
  return laid_out(view(planes, replace_axes(x, lead, x.rank(), sizes)), spatial == 2 && is_channels_last(x));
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

    {"max_pool1d_with_indices(Tensor self, int[1] kernel_size, int[1]? stride=None, int[1] padding=0, int[1] "
     "dilation=1, bool ceil_mode=False) -> (Tensor, Tensor)",
     max_pool_with_indices<1>},
    {"max_pool2d_with_indices(Tensor self, int[2] kernel_size, int[2]? stride=None, int[2] padding=0, int[2] "
     "dilation=1, bool ceil_mode=False) -> (Tensor, Tensor)",
     max_pool_with_indices<2>},
    {"max_pool3d_with_indices(Tensor self, int[3] kernel_size, int[3]? stride=None, int[3] padding=0, int[3] "
     "dilation=1, bool ceil_mode=False) -> (Tensor, Tensor)",
     max_pool_with_indices<3>},
    {"adaptive_max_pool1d(Tensor self, int[1] output_size) -> (Tensor, Tensor)", adaptive_max_pool<1>},
    {"adaptive_max_pool2d(Tensor self, int[2] output_size) -> (Tensor, Tensor)", adaptive_max_pool<2>},
    {"adaptive_max_pool3d(Tensor self, int[3] output_size) -> (Tensor, Tensor)", adaptive_max_pool<3>},
    {"fractional_max_pool2d(Tensor self, int[2] kernel_size, int[2] output_size, Tensor random_samples) -> (Tensor, "
     "Tensor)",
     fractional_max_pool<2>},
    {"fractional_max_pool3d(Tensor self, int[3] kernel_size, int[3] output_size, Tensor random_samples) -> (Tensor, "
     "Tensor)",
     fractional_max_pool<3>},
    {"max_unpool2d(Tensor self, Tensor indices, int[2] output_size) -> Tensor", max_unpool<2>},
    {"max_unpool3d(Tensor self, Tensor indices, int[3] output_size, int[3] stride, int[3] padding) -> Tensor",
     max_unpool<3>},
};

}  // namespace
}  // namespace rl
