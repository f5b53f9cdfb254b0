// Functions of one real number, and the choices between elements: where, clamp, masked_fill.
#include "ops/tensor/elementwise.h"
#include "autograd/derivatives.h"

#include <cmath>

#include "ops/define.h"
#include "ops/tensor/memory_format.h"

namespace rl {

Tensor promoted(const Tensor& x, DType dtype) {
  return widened(x.is_number() && x.dtype() == dtype ? clone(x) : cast(x, dtype));
}

double largest_finite(DType dtype) {
  switch (dtype) {
    case DType::Float16: return 0x1.FFCp15;
    case DType::BFloat16: return 0x1.FEp127;
    case DType::Float32: return std::numeric_limits<float>::max();
    default: return std::numeric_limits<double>::max();
  }
}

void check_fits(std::string_view op, Scalar value, DType dtype) {
  const double real = value.to_double();
  bool fits = true;
  if (is_floating(dtype)) {
    fits = !std::isfinite(real) || std::abs(real) <= largest_finite(dtype);
  } else if (dtype != DType::Bool) {
    // PyTorch lets a negative integer wrap into uint8.
    const double lowest = dtype == DType::UInt8 && !value.is_floating() ? -255 : Scalar::lowest(dtype).to_double();
    fits = real >= lowest && real <= Scalar::highest(dtype).to_double();
  }
  if (!fits) fail("{}: the value {} cannot be converted to {} without overflow", op, value, dtype);
}

bool holds_anywhere(const Tensor& mask) {
  return reduce(Prim::ReduceMax, mask, all_axes(mask.rank()), false).item().to_bool();
}

void refuse_dtype(std::string_view op, DType dtype) {
  fail_as("NotImplementedError", "{} is not implemented for {} tensors", op, dtype);
}

namespace {

using Bound = std::optional<Operand>;

template <Prim prim>
Tensor primitive(const Tensor& x) {
  return unary(prim, x);
}

// Integers are whole already.
template <Prim prim>
Tensor rounded(const Tensor& x) {
  if (x.dtype() == DType::Bool) refuse_dtype("rounding", x.dtype());
  return is_floating(x.dtype()) ? unary(prim, x) : clone(x);
}

Tensor round_to_decimals(const Tensor& x, int64_t decimals) {
  if (decimals == 0) return rounded<Prim::Round>(x);
  if (!is_floating(x.dtype())) refuse_dtype("round with decimals", x.dtype());
  const double scale = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  const Tensor whole = unary(Prim::Round, decimals > 0 ? widened(x) * scale : widened(x) / scale);
  return cast(decimals > 0 ? whole / scale : whole * scale, x.dtype());
}

Tensor frac(const Tensor& x) {
  if (!is_floating(x.dtype())) refuse_dtype("frac", x.dtype());
  return x - unary(Prim::Trunc, x);
}

Tensor sign(const Tensor& x) {
  return x.dtype() == DType::Bool ? clone(x) : derive_constant(apply(Prim::Sub, x.dtype(), {x > 0, x < 0}), {&x, 1});
}

Tensor rsqrt(const Tensor& x) {
  const DType dtype = floating_type(x.dtype());
  return cast(1 / sqrt(promoted(x, dtype)), dtype);
}

Tensor atan2(const Tensor& y, const Tensor& x) { return binary(Prim::Atan2, y, x); }

Tensor nan_to_num(const Tensor& x, std::optional<double> nan, std::optional<double> above,
                  std::optional<double> below) {
  if (!is_floating(x.dtype())) return clone(x);
  const double largest = largest_finite(x.dtype());
  Tensor result = where(ne(x, x), nan.value_or(0), x);
  result = where(eq(x, kRealInfinity), above.value_or(largest), result);
  return where(eq(x, -kRealInfinity), below.value_or(-largest), result);
}

// The gradient passes only where x is strictly within the bound, which the result tells as well as x does.
Tensor limited_by_number(const Tensor& x, Prim prim, const Tensor& bound, DType dtype) {
  check_fits("clamp", bound.item(), dtype);
  Tensor result = apply(prim, dtype, {x, bound});
  if (!tracks({x})) return result;
  const auto rule = [prim, limit = bound.item()](const Tensor& g, size_t, const Tensor& kept) {
    return where(prim == Prim::Max ? kept > limit : kept < limit, g, 0);
  };
  return with_role(record(result, {x}, rule, true), AutogradNode::Role::Masks);
}

// x shares the gradient with a bound that it equals, unless the two bounds are equal too.
Tensor clamp_gradient(const Tensor& g, size_t input, std::span<const Tensor> inputs) {
  const Tensor& x = inputs[0];
  const Tensor& low = inputs[1];
  const Tensor& high = inputs[2];
  const Tensor at_low = eq(x, low) & (low < high);
  const Tensor at_high = eq(x, high) & (low < high);
  if (input == 0) return where((x < low) | (x > high), 0, where(at_low | at_high, g * 0.5, g));
  if (input == 1) return where((x < low) & (low <= high), g, where(at_low, g * 0.5, 0));
  return where(((x > high) & (low <= high)) | (low > high), g, where(at_high, g * 0.5, 0));
}

Tensor clamp(const Tensor& x, const Bound& low, const Bound& high) {
  if (!low && !high) fail("clamp: at least one of min and max must not be None");
  const DType dtype = result_type(std::initializer_list<Tensor>{x, low.value_or(x), high.value_or(x)});
  const auto limited = [&](const Tensor& value, Prim prim, const Bound& bound) {
    if (!bound) return value;
    return bound->is_number() ? limited_by_number(value, prim, *bound, dtype) : apply(prim, dtype, {value, *bound});
  };
  Tensor result = limited(limited(x, Prim::Max, low), Prim::Min, high);
  if (!low || !high || low->is_number() || high->is_number()) return result;
  return with_gradient(result, {x, *low, *high}, clamp_gradient);
}

Tensor choose(const Tensor& condition, const Operand& a, const Operand& b) {
  if (condition.dtype() != DType::Bool && condition.dtype() != DType::UInt8) {
    fail("where: the condition must be a bool tensor, but it has dtype {}", condition.dtype());
  }
  const DType dtype = result_type(a, b);
  for (const Operand* option : {&a, &b}) {
    if (option->is_number() && !is_half(dtype)) check_fits("where", option->item(), dtype);
  }
  return apply(Prim::Select, dtype, {condition, a, b});
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value) {
  if (mask.dtype() != DType::Bool) {
    fail("masked_fill: the mask must be a bool tensor, but it has dtype {}", mask.dtype());
  }
  if (value.rank() != 0) fail("masked_fill: the value must have no dimensions, but it has shape {}", value.sizes());
  if (value.is_number()) check_fits("masked_fill", value.item(), x.dtype());
  return as_contiguous(apply(Prim::Select, x.dtype(), {mask, value, x}));
}

const Operators operators{
    {"abs(Tensor self) -> Tensor", primitive<Prim::Abs>, kExactOut},
    {"absolute(Tensor self) -> Tensor", primitive<Prim::Abs>},
    {"sign(Tensor self) -> Tensor", sign, kExactOut},
    {"sgn(Tensor self) -> Tensor", sign, kExactOut},
    {"reciprocal(Tensor self) -> Tensor", +[](const Tensor& x) { return 1 / x; }},
    {"square(Tensor self) -> Tensor", +[](const Tensor& x) { return power(x, 2); }},
    {"sqrt(Tensor self) -> Tensor", primitive<Prim::Sqrt>},
    {"rsqrt(Tensor self) -> Tensor", rsqrt},
    {"exp(Tensor self) -> Tensor", primitive<Prim::Exp>},
    {"expm1(Tensor self) -> Tensor", primitive<Prim::Expm1>},
    {"exp2(Tensor self) -> Tensor", +[](const Tensor& x) { return binary(Prim::Pow, 2.0, x); }},
    {"log(Tensor self) -> Tensor", primitive<Prim::Log>},
    {"log1p(Tensor self) -> Tensor", primitive<Prim::Log1p>},
    {"log2(Tensor self) -> Tensor", primitive<Prim::Log2>},
    {"log10(Tensor self) -> Tensor", primitive<Prim::Log10>},
    {"erf(Tensor self) -> Tensor", primitive<Prim::Erf>},
    {"erfc(Tensor self) -> Tensor", primitive<Prim::Erfc>},
    {"sigmoid(Tensor self) -> Tensor", primitive<Prim::Sigmoid>},

    {"sin(Tensor self) -> Tensor", primitive<Prim::Sin>},
    {"cos(Tensor self) -> Tensor", primitive<Prim::Cos>},
    {"tan(Tensor self) -> Tensor", primitive<Prim::Tan>},
    {"asin(Tensor self) -> Tensor", primitive<Prim::Asin>},
    {"acos(Tensor self) -> Tensor", primitive<Prim::Acos>},
    {"atan(Tensor self) -> Tensor", primitive<Prim::Atan>},
    {"atan2(Tensor self, Tensor other) -> Tensor", atan2},
    {"sinh(Tensor self) -> Tensor", primitive<Prim::Sinh>},
    {"cosh(Tensor self) -> Tensor", primitive<Prim::Cosh>},
    {"tanh(Tensor self) -> Tensor", primitive<Prim::Tanh>},
    {"asinh(Tensor self) -> Tensor", primitive<Prim::Asinh>},
    {"acosh(Tensor self) -> Tensor", primitive<Prim::Acosh>},
    {"atanh(Tensor self) -> Tensor", primitive<Prim::Atanh>},
    {"arcsin(Tensor self) -> Tensor", primitive<Prim::Asin>},
    {"arccos(Tensor self) -> Tensor", primitive<Prim::Acos>},
    {"arctan(Tensor self) -> Tensor", primitive<Prim::Atan>},
    {"arctan2(Tensor self, Tensor other) -> Tensor", atan2},
    {"arcsinh(Tensor self) -> Tensor", primitive<Prim::Asinh>},
    {"arccosh(Tensor self) -> Tensor", primitive<Prim::Acosh>},
    {"arctanh(Tensor self) -> Tensor", primitive<Prim::Atanh>},

    {"floor(Tensor self) -> Tensor", rounded<Prim::Floor>, kExactOut},
    {"ceil(Tensor self) -> Tensor", rounded<Prim::Ceil>, kExactOut},
    {"trunc(Tensor self) -> Tensor", rounded<Prim::Trunc>, kExactOut},
    {"fix(Tensor self) -> Tensor", rounded<Prim::Trunc>},
    {"round(Tensor self, *, int decimals=0) -> Tensor", round_to_decimals, kExactOut},
    {"frac(Tensor self) -> Tensor", frac, kExactOut},

    {"nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None) -> Tensor", nan_to_num,
     kExactOut},
    {"clamp(Tensor self, Operand? min=None, Operand? max=None) -> Tensor", clamp},
    {"clip(Tensor self, Operand? min=None, Operand? max=None) -> Tensor", clamp},
    {"clamp_min(Tensor self, Operand min) -> Tensor",
     +[](const Tensor& x, const Operand& low) { return clamp(x, low, std::nullopt); }},
    {"clamp_max(Tensor self, Operand max) -> Tensor",
     +[](const Tensor& x, const Operand& high) { return clamp(x, std::nullopt, high); }},
    {"where(Tensor condition, Operand self, Operand other) -> Tensor", choose, kExactOut | OnComplex::ByParts},
    {"method::where(Tensor self, Tensor condition, Operand other) -> Tensor",
     +[](const Tensor& x, const Operand& condition, const Operand& other) { return choose(condition, x, other); },
     kExactOut | OnComplex::ByParts},
    {"masked_fill(Tensor self, Tensor mask, Operand value) -> Tensor", masked_fill,
     kReadsValueFirst | OnComplex::IntoParts},
};

}  // namespace

Tensor positive_part(const Tensor& x) { return clamp(x, Operand(0), std::nullopt); }

}  // namespace rl
