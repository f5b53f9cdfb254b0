// Nearest and linear resizing, one axis at a time.
#include "ops/layers.h"
#include "ops/python.h"

namespace rl {
namespace {

using Input = const Tensor&;

enum class Method : uint8_t { Nearest, NearestExact, Linear, LinearOnCorners };

Tensor take(Input x, int64_t axis, Input places) {
  return move_axis(gather(move_axis(x, axis, 0), {&places, 1}), 0, axis);
}

Tensor repeat_elements(Input x, int64_t axis, int64_t times) {
  Dims shape = x.sizes();
  Dims spread = shape;
  spread.insert_at(axis + 1, times);
  shape[axis] *= times;
  return reshape(expand(unsqueeze(x, axis + 1), spread), shape);
}

// `factor` is the scale that the caller asked for, or 0 to take it from the sizes.
Tensor resize_axis(Input x, int64_t axis, int64_t count, double factor, Method method) {
  const int64_t length = x.size(axis);
  const bool linear = method >= Method::Linear;
  const double ratio = static_cast<double>(count) / static_cast<double>(length);
  if (count == length && (linear || factor <= 0 || factor == 1)) return x;
  if (!linear && count % length == 0 && (factor <= 0 || factor == ratio)) {
    return repeat_elements(x, axis, count / length);
  }

  // Positions are computed in the precision that PyTorch uses, since rounding decides which element is nearest.
  const DType real = linear ? x.dtype() : DType::Float32;
  const Tensor places = cast(iota(count), real);
  const double step = factor > 0 ? 1 / factor : 1 / ratio;
  const auto index_of = [&](Input position) { return minimum(cast(position, DType::Int64), length - 1); };
  if (!linear) return take(x, axis, index_of((method == Method::Nearest ? places : places + 0.5) * step));

  const double corner_step = count > 1 ? static_cast<double>(length - 1) / static_cast<double>(count - 1) : 0;
  const Tensor position =
      method == Method::LinearOnCorners ? places * corner_step : maximum((places + 0.5) * step - 0.5, 0);
  const Tensor before = index_of(position);
  const Tensor share = per_channel(minimum(position - before, 1), x.rank() - axis + 1);
  return take(x, axis, before) * (1 - share) + take(x, axis, minimum(before + 1, length - 1)) * share;
}

Dims resized_shape(Input x, const std::optional<Dims>& sizes, const std::vector<double>& factors) {
  const size_t spatial = x.rank() - 2;
  if ((sizes ? sizes->size() : factors.size()) != spatial) {
    fail("upsample: input {} needs {} output sizes or scale factors", x.sizes(), spatial);
  }
  Dims shape = x.sizes();
  for (size_t i = 0; i < spatial; ++i) {
    shape[i + 2] = sizes ? (*sizes)[i] : checked_int(static_cast<double>(shape[i + 2]) * factors[i]);
    if (shape[i + 2] <= 0 || x.sizes()[i + 2] == 0) fail("upsample: cannot resize {} to {}", x.sizes(), shape);
  }
  check_shape(shape);
  return shape;
}

// The scales come as one list in place of the sizes, or one by one beside them.
Tensor upsample(Input x, int64_t spatial, const std::optional<Dims>& sizes, Rest scales, Method method) {
  check_rank("upsample", "the input", x, spatial + 2);
  const bool listed = scales.size() == 1 && scales[0].is_sequence();
  if (listed == sizes.has_value()) fail("upsample: give either an output size or scale factors");
  std::vector<double> factors;
  for (const Value& scale : listed ? std::span(scales[0].items()) : std::span<const Value>(scales)) {
    factors.push_back(scale.is_none() ? 0 : unbox(scale, As<double>()));
  }
  const Dims shape = resized_shape(x, sizes, factors);
  factors.resize(spatial);

  const bool linear = method >= Method::Linear;
  if (x.dtype() == DType::UInt8 && linear) fail_as(kUnsupported, "linear upsampling of uint8 is not supported");
  if (x.dtype() != DType::UInt8 && !is_floating(x.dtype())) refuse_dtype("upsample", x.dtype());
  // For these cases PyTorch has a kernel that ignores the factor where a size is kept or doubled.
  const bool by_size = method == Method::Nearest &&
                       ((is_channels_last(x) && x.size(1) > 3) || (spatial == 2 && shape[2] + shape[3] <= 128));
  Tensor result = linear ? widened(x) : x;
  for (int64_t axis = x.rank() - 1; axis >= 2; --axis) {
    const bool plain = by_size && (shape[axis] == x.size(axis) || shape[axis] == 2 * x.size(axis));
    result = resize_axis(result, axis, shape[axis], plain ? 0 : factors[axis - 2], method);
  }
  return laid_out(result.impl() == x.impl() ? clone(x) : cast(result, x.dtype()), is_channels_last(x));
}

template <int64_t spatial, Method method>
Tensor nearest(Input x, const std::optional<Dims>& sizes, Rest scales) {
  return upsample(x, spatial, sizes, scales, method);
}

template <int64_t spatial>
Tensor interpolated(Input x, const std::optional<Dims>& sizes, bool align_corners, Rest scales) {
  return upsample(x, spatial, sizes, scales, align_corners ? Method::LinearOnCorners : Method::Linear);
}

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
};

}  // namespace
}  // namespace rl
