// Resizing, one axis at a time.
#include <cmath>
#include <numbers>
#include "autograd/tape.h"
#include "ops/nn/grid_sample.h"
#include "ops/nn/layers.h"
#include "ops/python/python.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/rearranging.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

using Input = const Tensor&;

// The smooth ones widen their filter as they shrink an image, against aliasing.
enum class Method : uint8_t { Nearest, NearestExact, Linear, Cubic, SmoothLinear, SmoothCubic, SmoothLanczos };

Tensor take(Input x, int64_t axis, Input places) {
  return move_axis(gather(move_axis(x, axis, 0), {&places, 1}), 0, axis);
}

Tensor filter_weight(Input distance, Method method) {
  if (method == Method::SmoothLinear) return maximum(1 - abs(distance), 0);
  if (method == Method::SmoothCubic) return cubic_weight(distance, -0.5);
  const Tensor angle = distance * std::numbers::pi;
  const Tensor lobes = unary(Prim::Sin, angle) * unary(Prim::Sin, angle / 3) * 3 / (angle * angle);
  return where(eq(distance, 0), 1, where(abs(distance) < 3, lobes, 0));
}

// For each result along an axis, the elements that it draws on: [results, taps].
struct Filter {
  Tensor index;
  Tensor inside;
  Tensor weights;
};

// `step` is the distance between the results, in elements of the input.
Filter smoothing_filter(Input places, int64_t length, double step, Method method) {
  const double width = std::max(step, 1.0);
  const double reach = width * (method == Method::SmoothLinear ? 1 : method == Method::SmoothCubic ? 2 : 3);
  const Tensor centre = unsqueeze((places + 0.5) * step, 1);
  const int64_t taps = std::min(checked_int(std::ceil(reach) * 2 + 1), length);
  const Tensor index = maximum(cast(centre - reach + 0.5, DType::Int64), 0) + iota(taps);
  const Tensor inside = index < minimum(cast(centre + reach + 0.5, DType::Int64), length);
  const Tensor weights = where(inside, filter_weight((index - centre + 0.5) / width, method), 0);
  const Tensor total = sum_over(weights, {1}, true);
  return {index, inside, weights / where(eq(total, 0), 1, total)};
}

// The weights of taps that lie past an end go to the element at that end.
Filter plain_filter(Input position, int64_t length, Method method) {
  const int64_t taps = method == Method::Linear ? 2 : 4;
  const Tensor reached = unsqueeze(cast(unary(Prim::Floor, position), DType::Int64), 1) + (iota(taps) + (1 - taps / 2));
  const Tensor distance = reached - unsqueeze(position, 1);
  const Tensor weights = method == Method::Linear ? 1 - abs(distance) : cubic_weight(distance, -0.75);
  const Tensor ends = minimum(maximum(reached, 0), length - 1);
  const Tensor index = slice(ends, 1, 0, 1) + iota(taps);
  return {index, index < length,
          sum_over(where(eq(unsqueeze(index, 2), unsqueeze(ends, 1)), unsqueeze(weights, 1), 0), {2})};
}

// Bytes are filtered in fixed point as PyTorch does it, with as many binary places as let the weights fit int16.
Tensor apply_filter(Input x, int64_t axis, const Filter& filter) {
  // Whole rows are gathered far faster than single elements, which repays transposing twice.
  constexpr int64_t kLongColumn = 16;
  if (axis == x.rank() - 1 && x.size(-2) >= kLongColumn && x.dtype() == DType::Float32) {
    return transpose(apply_filter(transpose(x, -1, -2), axis - 1, filter), -1, -2);
  }
  const auto spread = [&](Input table) { return with_trailing_axes(table, x.rank() - axis - 1); };
  const Tensor values = where(spread(filter.inside), take_slices(x, axis, minimum(filter.index, x.size(axis) - 1)), 0);
  if (x.dtype() != DType::UInt8) return sum_over(values * spread(filter.weights), {axis + 1});
  const auto fixed = [](Input weights, Input places) {
    const Tensor scaled = weights * binary(Prim::Shl, 1, places);
    return cast(where(scaled < 0, scaled - 0.5, scaled + 0.5), DType::Int32);
  };
  const Tensor largest = reduce(Prim::ReduceMax, filter.weights, {0, 1}, false);
  const Tensor places = sum_of_all(cast(fixed(largest, iota(22) + 1) <= INT16_MAX, DType::Int32));
  const Tensor sums = sum_over(values * spread(fixed(filter.weights, places)), {axis + 1});
  const Tensor rounded = binary(Prim::Shr, sums + binary(Prim::Shl, 1, places - 1), places);
  return cast(minimum(maximum(rounded, 0), UINT8_MAX), DType::UInt8);
}

struct Tap {
  int offset = 0;
  Tensor weights;  // one for each result, or absent for ones
};

Tensor reached_by(const Tap& tap, Input centres, int64_t length) {
  return minimum(maximum(centres + tap.offset, 0), length - 1);
}

// Each element is reached from a short run of the results, so its gradient gathers them, and nothing is scattered.
Tensor resampling_gradient(Input g, int64_t axis, int64_t length, Input centres, const std::vector<Tap>& taps,
                           int64_t longest_run) {
  const Tensor elements = iota(length);
  const Tensor run = search_sorted(centres, elements - taps.back().offset, false) + unsqueeze(iota(longest_run), 1);
  const Tensor places = minimum(run, centres.numel() - 1);
  Tensor reaches = full({}, 0, DType::Bool);
  Tensor weights = full({}, 0, g.dtype());
  for (const Tap& tap : taps) {
    const Tensor hits = eq(take_slices(reached_by(tap, centres, length), 0, places), elements) & eq(run, places);
    reaches = reaches | hits;
    weights = weights + where(hits, tap.weights ? take_slices(tap.weights, 0, places) : number(1), 0);
  }
  const auto spread = [&](Input table) { return with_trailing_axes(contiguous_copy(table), g.rank() - axis - 1); };
  return cast(sum_over(where(spread(reaches), widened(take_slices(g, axis, places)) * spread(weights), 0), {axis}),
              g.dtype());
}

// Result i adds up x[centres[i] + offset] times the weight for each tap. The centres rise by about `step`.
Tensor resample(Input x, int64_t axis, Input centres, const std::vector<Tap>& taps, double step) {
  const int64_t length = x.size(axis);
  const auto count = static_cast<double>(centres.numel());
  // Results that lie far past the end crowd on the last element, and so do those whose positions round badly.
  const bool is_even =
      step > 0 && (count - 1) * step <= static_cast<double>(length) && std::max(count, count * step) < 1 << 20;
  const Tensor source = is_even ? detach(x) : x;
  Tensor sum;
  for (const Tap& tap : taps) {
    Tensor term = take(source, axis, reached_by(tap, centres, length));
    if (tap.weights) term = term * with_trailing_axes(tap.weights, x.rank() - axis - 1);
    sum = sum ? sum + term : term;
  }
  if (!is_even || !tracks({x})) return sum;
  const int64_t longest_run = checked_int(std::min((static_cast<double>(taps.size()) + 0.5) / step + 2, count));
  return record(sum, {x}, [axis, length, centres, taps, longest_run](Input g, size_t, Input) {
    return resampling_gradient(g, axis, length, centres, taps, longest_run);
  });
}

// `factor` is the scale that the caller asked for, or 0 to take it from the sizes.
Tensor resize_axis(Input x, int64_t axis, int64_t count, double factor, Method method, bool on_corners) {
  const int64_t length = x.size(axis);
  const bool blends = method >= Method::Linear;
  const double ratio = static_cast<double>(count) / static_cast<double>(length);
  const bool has_bytes = x.dtype() == DType::UInt8;
  if (count == length && ((blends && (method != Method::Cubic || has_bytes)) || factor <= 0 || factor == 1)) return x;
  if (!blends && count % length == 0 && (factor <= 0 || factor == ratio)) {
    return repeat_elements(x, axis, count / length);
  }
  const double corner_step = count > 1 ? static_cast<double>(length - 1) / static_cast<double>(count - 1) : 0;
  const double step = on_corners ? corner_step : factor > 0 ? 1 / factor : 1 / ratio;

  // Positions are computed in the precision that PyTorch uses, since rounding decides which element is nearest.
  const Tensor places = cast(iota(count), !blends ? DType::Float32 : has_bytes ? DType::Float64 : x.dtype());
  if (method >= Method::SmoothLinear) return apply_filter(x, axis, smoothing_filter(places, length, step, method));
  const auto index_of = [&](Input position) { return minimum(cast(position, DType::Int64), length - 1); };
  if (!blends) {
    return resample(x, axis, index_of((method == Method::Nearest ? places : places + 0.5) * step), {{}}, step);
  }

  Tensor position = on_corners ? places * step : (places + 0.5) * step - 0.5;
  if (method == Method::Linear) position = maximum(position, 0);
  if (has_bytes) return apply_filter(x, axis, plain_filter(position, length, method));
  const Tensor before = index_of(unary(Prim::Floor, position));
  const Tensor share = minimum(position - before, 1);
  std::vector<Tap> taps;
  if (method == Method::Linear) taps = {{0, 1 - share}, {1, share}};
  for (int offset = -1; method == Method::Cubic && offset <= 2; ++offset) {
    taps.push_back({offset, cubic_weight(share - offset, -0.75)});
  }
  return resample(x, axis, before, taps, step);
}

Dims resized_shape(Input x, const std::optional<Dims>& sizes, const std::vector<double>& factors) {
  const size_t spatial = x.rank() - 2;
  if ((sizes ? sizes->size() : factors.size()) != spatial) {
    fail("upsample: input {} needs {} output sizes or scale factors", x.sizes(), spatial);
  }
  if (x.size(1) == 0) fail("upsample: input {} has no channels", x.sizes());
  Dims shape = x.sizes();
  for (size_t i = 0; i < spatial; ++i) {
    shape[i + 2] = sizes ? (*sizes)[i] : checked_int(static_cast<double>(shape[i + 2]) * factors[i]);
    if (shape[i + 2] <= 0 || x.sizes()[i + 2] == 0) fail("upsample: cannot resize {} to {}", x.sizes(), shape);
  }
  check_shape(shape);
  return shape;
}

// The scales come as one list in place of the sizes, or one by one beside them.
Tensor upsample(Input x, int64_t spatial, const std::optional<Dims>& sizes, Rest scales, Method method,
                bool on_corners) {
  check_rank("upsample", "the input", x, spatial + 2);
  const bool listed = scales.size() == 1 && scales[0].is_sequence();
  if (listed == sizes.has_value()) fail("upsample: give either an output size or scale factors");
  std::vector<double> factors;
  for (const Value& scale : listed ? std::span(scales[0].items()) : std::span<const Value>(scales)) {
    factors.push_back(scale.is_none() ? 0 : unbox(scale, As<double>()));
  }
  const Dims shape = resized_shape(x, sizes, factors);
  factors.resize(spatial);

  const bool blends = method >= Method::Linear;
  const bool takes_bytes = !blends || spatial == 2;
  if (!is_floating(x.dtype()) && (x.dtype() != DType::UInt8 || !takes_bytes)) refuse_dtype("upsample", x.dtype());
  // For these cases PyTorch has a kernel that ignores the factor where a size is kept or doubled.
  const bool by_size = method == Method::Nearest &&
                       ((is_channels_last(x) && x.size(1) > 3) || (spatial == 2 && shape[2] + shape[3] <= 128));
  Tensor result = blends ? widened(x) : x;
  for (int64_t axis = x.rank() - 1; axis >= 2; --axis) {
    const bool plain = by_size && (shape[axis] == x.size(axis) || shape[axis] == 2 * x.size(axis));
    result = resize_axis(result, axis, shape[axis], plain ? 0 : factors[axis - 2], method, on_corners);
  }
  return laid_out(result.impl() == x.impl() ? clone(x) : cast(result, x.dtype()), is_channels_last(x));
}

template <int64_t spatial, Method method>
Tensor nearest(Input x, const std::optional<Dims>& sizes, Rest scales) {
  return upsample(x, spatial, sizes, scales, method, false);
}

template <int64_t spatial, Method method = Method::Linear>
Tensor interpolated(Input x, const std::optional<Dims>& sizes, bool align_corners, Rest scales) {
  return upsample(x, spatial, sizes, scales, method, align_corners);
}

// The same where the factors are passed by name.
template <Method method>
Tensor interpolated_image(Input x, const std::optional<Dims>& sizes, bool align_corners, const Value& factors,
                          const Value& for_height, const Value& for_width) {
  std::vector<Value> scales = factors.is_none() ? std::vector{for_height, for_width} : std::vector{factors};
  return interpolated<2, method>(x, sizes, align_corners, Rest{scales});
}

#define RL_NAMED_FACTORS                                                                                          \
  "(Tensor self, int[2]? output_size, bool align_corners, *, float[]? scale_factors=None, float? scales_h=None, " \
  "float? scales_w=None) -> Tensor"

const Operators operators{
    {"upsample_nearest1d(Tensor self, int[1]? output_size, ...) -> Tensor", nearest<1, Method::Nearest>},
    {"upsample_nearest2d(Tensor self, int[2]? output_size, ...) -> Tensor", nearest<2, Method::Nearest>},
    {"upsample_nearest3d(Tensor self, int[3]? output_size, ...) -> Tensor", nearest<3, Method::Nearest>},
    {"_upsample_nearest_exact1d(Tensor self, int[1]? output_size, ...) -> Tensor", nearest<1, Method::NearestExact>},
    {"_upsample_nearest_exact2d(Tensor self, int[2]? output_size, ...) -> Tensor", nearest<2, Method::NearestExact>},
    {"_upsample_nearest_exact3d(Tensor self, int[3]? output_size, ...) -> Tensor", nearest<3, Method::NearestExact>},
    {"upsample_linear1d(Tensor self, int[1]? output_size, bool align_corners, ...) -> Tensor", interpolated<1>},
    {"upsample_bilinear2d(Tensor self, int[2]? output_size, bool align_corners, ...) -> Tensor", interpolated<2>},
    {"upsample_trilinear3d(Tensor self, int[3]? output_size, bool align_corners, ...) -> Tensor", interpolated<3>},
    {"upsample_bicubic2d(Tensor self, int[2]? output_size, bool align_corners, ...) -> Tensor",
     interpolated<2, Method::Cubic>},
    {"_upsample_bilinear2d_aa(Tensor self, int[2]? output_size, bool align_corners, ...) -> Tensor",
     interpolated<2, Method::SmoothLinear>},
    {"_upsample_bicubic2d_aa(Tensor self, int[2]? output_size, bool align_corners, ...) -> Tensor",
     interpolated<2, Method::SmoothCubic>},
    {"_upsample_lanczos2d_aa(Tensor self, int[2]? output_size, bool align_corners, ...) -> Tensor",
     interpolated<2, Method::SmoothLanczos>},
    {"upsample_bilinear2d" RL_NAMED_FACTORS, interpolated_image<Method::Linear>},
    {"upsample_bicubic2d" RL_NAMED_FACTORS, interpolated_image<Method::Cubic>},
    {"_upsample_bilinear2d_aa" RL_NAMED_FACTORS, interpolated_image<Method::SmoothLinear>},
    {"_upsample_bicubic2d_aa" RL_NAMED_FACTORS, interpolated_image<Method::SmoothCubic>},
    {"_upsample_lanczos2d_aa" RL_NAMED_FACTORS, interpolated_image<Method::SmoothLanczos>},
};

#undef RL_NAMED_FACTORS

}  // namespace
}  // namespace rl
