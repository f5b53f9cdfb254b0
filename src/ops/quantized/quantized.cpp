// To and from quantized tensors, and what they tell about themselves.
#include "ops/quantized/quantized.h"

#include "ops/nn/layers.h"
#include "ops/tensor/elementwise.h"
#include "runtime/typed_number.h"

namespace rl {
namespace {

using Input = const Tensor&;

// PyTorch's scale for a tensor of zeros, and the least that it chooses.
constexpr double kScaleOfNothing = 0.1;
constexpr double kLeastScale = 6.1e-5F;

Tensor from_whole_codes(Input whole, const SharedQuantizer& quantizer, bool relu) {
  const DType dtype = quantizer->dtype;
  const Tensor clamped =
      minimum(maximum(whole, relu ? quantizer->zero_point : lowest_code(dtype)), highest_code(dtype));
  return from_new_codes(cast(clamped, code_type(dtype)), quantizer);
}

Tensor rounded(Input x, const SharedQuantizer& quantizer) {
  return unary(Prim::Round, quantizer->dtype == DType::QInt32 ? cast(x, DType::Float64) : x);
}

Tensor quantize_input(Input x, const SharedQuantizer& quantizer) {
  return quantize(float_input("quantize", x), quantizer);
}

Tensor quantize_per_tensor(Input x, double scale, int64_t zero_point, const Value& dtype) {
  return quantize_input(x, by_tensor(dtype.as_any_dtype(), scale, zero_point));
}

Tensor quantize_per_channel(Input x, Input scales, Input zero_points, int64_t axis, const Value& dtype) {
  const SharedQuantizer quantizer = by_channel(dtype.as_any_dtype(), scales, zero_points, axis);
  if (axis < 0 || axis >= x.rank() || x.size(axis) != scales.numel()) {
    fail("quantize_per_channel: {} scales do not fit axis {} of shape {}", scales.numel(), axis, x.sizes());
  }
  const auto spread = [&](Input vector) { return per_channel(cast(vector, DType::Float32), x.rank() - axis + 1); };
  const Tensor steps = float_input("quantize_per_channel", x) * (1 / spread(quantizer->scales));
  const Tensor codes =
      (quantizer->has_real_zero_points() ? steps : unary(Prim::Round, steps)) + spread(quantizer->zero_points);
  return from_real_codes(codes, quantizer);
}

std::pair<double, int64_t> read_range(Input x, DType dtype, bool reduces_range) {
  const ChosenRange range(float_input("choosing a scale", x), dtype, reduces_range);
  return {range.scale.item().to_double(), range.zero_point.item().to_int()};
}

Tensor quantize_dynamically(Input x, const Value& given, bool reduces_range) {
  const DType dtype = given.as_any_dtype();
  if (dtype == DType::Float16) return cast(x, dtype);
  const auto [scale, zero_point] = read_range(x, dtype, reduces_range);
  return quantize_input(x, by_tensor(dtype, scale, zero_point));
}

Tensor dequantize(const MaybeQuantized& x) {
  if (is_quantized(x)) return laid_out(dequantized(x), is_channels_last(x));
  if (is_complex(x)) refuse_complex("dequantize");
  return cast(x, DType::Float32);
}

std::vector<Tensor> dequantize_each(const std::vector<MaybeQuantized>& tensors) {
  std::vector<Tensor> results;
  std::ranges::transform(tensors, std::back_inserter(results), dequantize);
  return results;
}

const Quantizer& checked_quantizer(Input x) {
  if (!is_quantized(x)) fail("expected a quantized tensor, but got one of dtype {}", dtype_of(x));
  return quantizer_of(x);
}

const Quantizer& channel_quantizer(Input x) {
  if (!checked_quantizer(x).is_by_channel()) fail("expected a tensor that is quantized by channel");
  return quantizer_of(x);
}

Tensor int_repr(const MaybeQuantized& x) {
  if (checked_quantizer(x).dtype == DType::QUInt4x2) return pack_nibbles(x);
  return copy_like(codes_of(x), x, apparent_format(x));
}

DType quantized_type(Input codes) {
  for (const DType dtype : {DType::QUInt8, DType::QInt8, DType::QInt32}) {
    if (code_type(dtype) == codes.dtype()) return dtype;
  }
  fail("a quantized tensor cannot be made of one of dtype {}", codes.dtype());
}

const Operators operators{
    {"quantize_per_tensor(Tensor self, float scale, int zero_point, ScalarType dtype) -> Tensor", quantize_per_tensor,
     kNoGradient},
    {"quantize_per_tensor(Tensor self, Tensor scale, Tensor zero_point, ScalarType dtype) -> Tensor",
     quantize_per_tensor, kNoGradient},
    {"quantize_per_channel(Tensor self, Tensor scales, Tensor zero_points, int axis, ScalarType dtype) -> Tensor",
     quantize_per_channel, kNoGradient},
    {"quantize_per_tensor_dynamic(Tensor self, ScalarType dtype, bool reduce_range) -> Tensor", quantize_dynamically,
     kNoGradient},
    {"_choose_qparams_per_tensor(Tensor self, bool reduce_range=False) -> (float, int)",
     +[](Input x, bool reduces_range) { return read_range(x, DType::QUInt8, reduces_range); }, kNoGradient},
    {"_make_per_tensor_quantized_tensor(Tensor self, float scale, int zero_point) -> Tensor",
     +[](Input codes, double scale, int64_t zero_point) {
       return from_codes(clone(codes), by_tensor(quantized_type(codes), scale, zero_point));
     }},
    {"_make_per_channel_quantized_tensor(Tensor self, Tensor scale, Tensor zero_point, int axis) -> Tensor",
     +[](Input codes, Input scales, Input zero_points, int64_t axis) {
       return from_codes(contiguous_copy(codes), by_channel(quantized_type(codes), scales, zero_points, axis));
     },
     kNoGradient},
    {"dequantize(Tensor self) -> Tensor", dequantize, kMayAlias},
    {"dequantize(Tensor[] tensors) -> (Tensor...)", dequantize_each, kMayAlias},
    {"int_repr(Tensor self) -> Tensor", int_repr},
    {"q_scale(Tensor self) -> float", +[](const Quantized& x) { return x.scale(); }},
    {"q_zero_point(Tensor self) -> int", +[](const Quantized& x) { return x.zero_point(); }},
    {"q_per_channel_scales(Tensor self) -> Tensor",
     +[](const MaybeQuantized& x) { return clone(channel_quantizer(x).scales); }},
    {"q_per_channel_zero_points(Tensor self) -> Tensor",
     +[](const MaybeQuantized& x) { return clone(channel_quantizer(x).zero_points); }},
    {"q_per_channel_axis(Tensor self) -> int", +[](const MaybeQuantized& x) { return channel_quantizer(x).axis; }},
    {"qscheme(Tensor self) -> int",
     +[](const MaybeQuantized& x) { return *torch_constant(scheme_of(checked_quantizer(x))); }},
};

}  // namespace

Quantized::Quantized(Tensor tensor) : Tensor(std::move(tensor)) {
  if (checked_quantizer(*this).is_by_channel()) {
    fail("expected a tensor with one scale, but it is quantized by channel");
  }
}

SharedQuantizer Quantized::rescaled(double scale, int64_t zero_point) const {
  return by_tensor(dtype_of(*this), scale, zero_point);
}

Tensor Quantized::real_codes() const {
  return cast(codes_of(*this), dtype() == DType::Int32 ? DType::Float64 : DType::Float32);
}

const PackedWeights& unbox(const Value& value, As<PackedWeights> /*as*/) {
  const auto* packed = value.object_as<PackedWeights>();
  ensure(packed != nullptr, "a schema names the kind of its packed weights");
  return *packed;
}

Tensor from_new_codes(Input codes, const SharedQuantizer& quantizer) {
  return from_codes(laid_out(codes, is_channels_last(codes)), quantizer);
}

Tensor from_real_codes(Input codes, const SharedQuantizer& quantizer, bool relu) {
  return from_whole_codes(rounded(codes, quantizer), quantizer, relu);
}

// A tie goes to an even number of steps, as in PyTorch, and not to an even code.
Tensor from_steps(Input steps, const SharedQuantizer& quantizer, bool relu) {
  const Tensor whole = rounded(steps, quantizer);
  return from_whole_codes(quantizer->zero_point == 0 ? whole : whole + quantizer->zero_point, quantizer, relu);
}

Tensor quantize(Input values, const SharedQuantizer& quantizer, bool relu) {
  return from_steps(detached(values) * (1 / static_cast<float>(quantizer->scale)), quantizer, relu);
}

Tensor requantize(const Quantized& x, const SharedQuantizer& quantizer, bool relu) {
  if (!are_equal(x.impl()->quantizer, quantizer)) return quantize(dequantized(x), quantizer, relu);
  return relu ? from_new_codes(maximum(codes_of(x), x.zero_point()), quantizer) : Tensor(x);
}

ChosenRange::ChosenRange(Input x, DType dtype, bool reduces_range) {
  const int64_t lowest = lowest_code(dtype) / (reduces_range ? 2 : 1);
  const int64_t highest = highest_code(dtype) / (reduces_range ? 2 : 1);
  const auto bound = [&](Prim reduction) {
    return binary(combiner_of(reduction), cast(reduce(reduction, x, all_axes(x.rank()), false), DType::Float64), 0);
  };
  const Tensor low = bound(Prim::ReduceMin);
  const Tensor exact = (bound(Prim::ReduceMax) - low) / (highest - lowest);
  const Tensor is_empty = exact * largest_finite(DType::Float32) < 1;
  const Tensor usable = where(is_empty, kScaleOfNothing, exact);
  scale = maximum(usable, kLeastScale);
  zero_point = minimum(unary(Prim::Round, lowest - low / usable), highest);
  if (lowest < 0) zero_point = where(is_empty, highest, zero_point);
}

Tensor float_input(std::string_view op, Input x) {
  if (x.dtype() != DType::Float32) fail("{} takes a float32 tensor, not one of dtype {}", op, x.dtype());
  return detached(x);
}

}  // namespace rl
