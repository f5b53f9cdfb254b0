// A program that was quantized after torch.export has plain integer tensors, and these operators to and from them.
#include "ops/define.h"
#include "ops/python/python.h"

namespace rl {
namespace {

Value to_codes(const Tensor& x, const Value& scale, const Value& zero, int64_t least, int64_t most, DType dtype) {
  const Value inverse = call_operator("aten::div", {1.0, scale});
  const Value wide = call_operator("aten::to", {x, compute_type(x.dtype())});
  const Value steps = call_operator("aten::round", {call_operator("aten::mul", {wide, inverse})});
  return call_operator("aten::to",
                       {call_operator("aten::clamp", {call_operator("aten::add", {steps, zero}), least, most}), dtype});
}

Value to_reals(const Value& codes, const Value& scale, const Value& zero, std::optional<DType> wanted) {
  const DType dtype = wanted.value_or(DType::Float32);
  const Value wide = call_operator("aten::to", {codes, dtype});
  const Value steps = zero.is_none() ? wide : call_operator("aten::sub", {wide, zero});
  return call_operator("aten::to", {call_operator("aten::mul", {steps, scale}), dtype});
}

// One value for each channel, shaped to go with x.
Value along(const Value& values, const Tensor& x, int64_t axis) {
  if (values.is_none()) return values;
  Dims sizes(x.rank(), 1);
  sizes[wrap_axis(axis, x.rank())] = x.size(axis);
  return call_operator("aten::reshape", {values, box(sizes)});
}

// The form that takes tensors means their numbers.
Value as_number(const Value& value) { return value.is_tensor() ? call_operator("aten::item", {value}) : value; }

const Operators operators{
    {"quantized_decomposed::quantize_per_tensor(Tensor input, Operand scale, Operand zero_point, int quant_min, int "
     "quant_max, ScalarType dtype) -> Tensor",
     +[](const Tensor& x, const Value& scale, const Value& zero, int64_t least, int64_t most, DType dtype) {
       return to_codes(x, as_number(scale), as_number(zero), least, most, dtype);
     },
     kNoGradient},
    {"quantized_decomposed::dequantize_per_tensor(Tensor input, Operand scale, Operand zero_point, int quant_min, int "
     "quant_max, ScalarType dtype, *, ScalarType? out_dtype=None) -> Tensor",
     +[](const Value& x, const Value& scale, const Value& zero, const Value& /*least*/, const Value& /*most*/,
         const Value& /*dtype*/,
         std::optional<DType> wanted) { return to_reals(x, as_number(scale), as_number(zero), wanted); },
     kNoGradient},
    {"quantized_decomposed::quantize_per_channel(Tensor input, Tensor scales, Tensor zero_points, int axis, int "
     "quant_min, int quant_max, ScalarType dtype) -> Tensor",
     +[](const Tensor& x, const Value& scales, const Value& zeros, int64_t axis, int64_t least, int64_t most,
         DType dtype) { return to_codes(x, along(scales, x, axis), along(zeros, x, axis), least, most, dtype); },
     kNoGradient},
    {"quantized_decomposed::dequantize_per_channel(Tensor input, Tensor scales, Tensor? zero_points, int axis, int "
     "quant_min, int quant_max, ScalarType dtype, *, ScalarType? out_dtype=None) -> Tensor",
     +[](const Tensor& x, const Value& scales, const Value& zeros, int64_t axis, const Value& /*least*/,
         const Value& /*most*/, const Value& /*dtype*/,
         std::optional<DType> wanted) { return to_reals(x, along(scales, x, axis), along(zeros, x, axis), wanted); },
     kNoGradient},
};

}  // namespace
}  // namespace rl
