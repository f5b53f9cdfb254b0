// Sums, products, quotients and powers of tensors.
#include "autograd/derivatives.h"
#include "ops/define.h"
#include "ops/tensor/elementwise.h"
#include "ops/tensor/memory_format.h"

namespace rl {

Tensor power(const Tensor& x, Scalar exponent) {
  const DType dtype = category_of(exponent.dtype()) <= category_of(x.dtype()) ? x.dtype()
                      : exponent.is_floating()                                ? default_dtype()
                                                                              : DType::Int64;
  const double n = exponent.to_double();
  if (n < 0 && !is_floating(dtype)) fail("pow: an integer tensor cannot be raised to the negative power {}", exponent);
  if (n == 0) return apply(Prim::Select, dtype, {number(true), number(1), x});
  if (n == 1) return clone(cast(x, dtype));
  if (n == 2) return apply(Prim::Mul, dtype, {x, x});
  const Tensor base = promoted(x, dtype);
  if (n == 3) return cast(base * base * base, dtype);
  if (n == 0.5) return cast(sqrt(base), dtype);
  if (n == -0.5) return cast(1 / sqrt(base), dtype);
  if (n == -1) return cast(1 / base, dtype);
  if (n == -2) return cast(1 / (base * base), dtype);
  if (dtype != DType::Float32) check_fits("pow", exponent, dtype);
  return apply(Prim::Pow, dtype, {x, number(exponent)});
}

namespace {

template <Prim prim>
Tensor primitive(const Operand& a, const Operand& b) {
  return binary(prim, a, b);
}

// a + alpha * b, or a - alpha * b.
template <Prim prim>
Tensor combine_scaled(const Operand& a, const Operand& b, Scalar alpha) {
  constexpr std::string_view op = prim == Prim::Add ? "add" : "sub";
  if (prim == Prim::Sub && (a.dtype() == DType::Bool || b.dtype() == DType::Bool)) refuse_dtype(op, DType::Bool);
  if (alpha.dtype() == DType::Int64 && alpha.to_int() == 1) return binary(prim, a, b);
  const DType dtype = result_type(a, b);
  if ((alpha.is_floating() && !is_floating(dtype)) || (alpha.dtype() == DType::Bool && dtype != DType::Bool)) {
    fail("{}: alpha={} is of the wrong type for a result of dtype {}", op, alpha, dtype);
  }
  check_fits(op, alpha, dtype);
  const DType working = compute_type(dtype);
  const Tensor scaled = apply(Prim::Mul, working, {cast(b, dtype), number(alpha)});
  return cast(apply(prim, working, {cast(a, dtype), scaled}), dtype);
}

Tensor add(const Operand& a, const Operand& b, Scalar alpha) { return combine_scaled<Prim::Add>(a, b, alpha); }

Tensor subtract(const Operand& a, const Operand& b, Scalar alpha) { return combine_scaled<Prim::Sub>(a, b, alpha); }

Tensor positive(const Tensor& x) {
  if (x.dtype() == DType::Bool) refuse_dtype("positive", x.dtype());
  return x;
}

// The dtype of a division that keeps integers, whose divisor must then not be zero.
DType checked_division_type(std::string_view op, const Operand& a, const Operand& b) {
  const DType dtype = result_type(a, b);
  if (dtype == DType::Bool) refuse_dtype(op, dtype);
  if (is_floating(dtype) || a.numel() == 0 || (b.is_number() && b.item().to_bits(dtype) != 0)) return dtype;
  raise_where(apply(Prim::Eq, dtype, {b, number(0)}), number(0), kRuntimeError,
              [op](int64_t /*witness*/) { return format("{}: ZeroDivisionError: an integer divisor is zero", op); });
  return dtype;
}

// Where truncating left a remainder whose sign is not the divisor's, so that flooring gives one less.
Tensor overshoots(const Tensor& rest, const Tensor& divisor) { return ne(rest, 0) & ne(rest < 0, divisor < 0); }

Tensor true_divide(const Operand& a, const Operand& b) { return a / b; }

// Python's `/`, for which PyTorch multiplies by the reciprocal. torch.div does not.
Tensor divide_number(const Operand& a, const Operand& b) { return 1 / b * a; }

Tensor trunc_divide(const Operand& a, const Operand& b) {
  const DType dtype = checked_division_type("div", a, b);
  const Tensor quotient = apply(Prim::Div, dtype, {a, b});
  return is_floating(dtype) ? derive_constant(unary(Prim::Trunc, quotient), std::array<Tensor, 2>{a, b}) : quotient;
}

Tensor floor_divide(const Operand& a, const Operand& b) {
  const DType dtype = checked_division_type("floor_divide", a, b);
  const Tensor x = promoted(a, dtype);
  const Tensor y = promoted(b, b.numel() == 1 ? compute_type(dtype) : dtype);
  const Tensor rest = binary(Prim::Rem, x, y);
  const Tensor quotient = apply(Prim::Div, x.dtype(), {x, y});
  if (!is_floating(dtype)) return quotient - overshoots(rest, y);
  // The quotient itself may have been rounded up to a whole number. Without the remainder, it is all but exact.
  const Tensor near = (x - rest) / y - overshoots(rest, y);
  const Tensor below = unary(Prim::Floor, near);
  const Tensor whole = where(eq(near, 0), quotient * 0, below + (near - below > 0.5));
  // A zero divisor left NaN there. Testing that first also keeps the layout of the dividend.
  return derive_constant(cast(where(ne(whole, whole) & eq(y, 0), quotient, whole), dtype), std::array<Tensor, 2>{a, b});
}

Tensor divide(const Operand& a, const Operand& b, const Value& rounding_mode) {
  if (rounding_mode.is_none()) return a / b;
  const std::string& mode = rounding_mode.as_str();
  if (mode != "trunc" && mode != "floor") fail("div: rounding_mode must be None, 'trunc' or 'floor', not '{}'", mode);
  return mode == "trunc" ? trunc_divide(a, b) : floor_divide(a, b);
}

// Up to version 3 of the archive format, integers divided as they do in C.
Tensor legacy_divide(const Operand& a, const Operand& b) {
  return is_floating(a.dtype()) || is_floating(b.dtype()) ? a / b : trunc_divide(a, b);
}

Tensor legacy_divide_into(const Operand& a, const Operand& b, const Operand& out) {
  const Tensor quotient = is_floating(out.dtype()) ? a / b : legacy_divide(a, b);
  if (quotient.sizes() != out.sizes() || is_floating(quotient.dtype()) != is_floating(out.dtype())) {
    fail("div: a {} result of shape {} does not fit out, a {} tensor of shape {}", quotient.dtype(), quotient.sizes(),
         out.dtype(), out.sizes());
  }
  assign(out, quotient);
  return out;
}

Tensor fmod(const Operand& a, const Operand& b) {
  return apply(Prim::Rem, checked_division_type("fmod", a, b), {a, b});
}

Tensor remainder(const Operand& a, const Operand& b) {
  const DType dtype = checked_division_type("remainder", a, b);
  const Tensor divisor = promoted(b, dtype);
  const Tensor rest = apply(Prim::Rem, dtype, {a, b});
  const Tensor result = cast(where(overshoots(rest, divisor), widened(rest) + divisor, widened(rest)), dtype);
  return with_gradient(result, {a, b}, [](const Tensor& g, size_t input, std::span<const Tensor> x) {
    return input == 0 ? g : -g * floor_divide(x[0], x[1]);
  });
}

Tensor pow(const Operand& base, const Operand& exponent) {
  if (exponent.is_number()) return power(base, exponent.item());
  const Tensor result = binary(Prim::Pow, base, exponent);
  return base.is_number() ? as_contiguous(result) : result;
}

Tensor addcmul(const Tensor& x, const Tensor& a, const Tensor& b, Scalar value) {
  const DType dtype = result_type(std::initializer_list<Tensor>{x, a, b});
  if (dtype == DType::Bool) refuse_dtype("addcmul", dtype);
  const Tensor factor = promoted(a, dtype);
  check_fits("addcmul", value, factor.dtype());
  const Tensor scaled = value.to_double() == 1 ? factor : apply(Prim::Mul, factor.dtype(), {factor, number(value)});
  return cast(promoted(x, dtype) + scaled * promoted(b, dtype), dtype);
}

Tensor addcdiv(const Tensor& x, const Tensor& a, const Tensor& b, Scalar value) {
  if (!is_floating(a.dtype()) && !is_floating(b.dtype())) {
    fail("addcdiv: tensor1 or tensor2 must be floating, but they have dtypes {} and {}", a.dtype(), b.dtype());
  }
  const DType dtype = result_type(std::initializer_list<Tensor>{x, a, b});
  return cast(promoted(x, dtype) + promoted(a, dtype) * value / promoted(b, dtype), dtype);
}

Tensor lerp(const Tensor& start, const Tensor& end, const Operand& weight) {
  const DType dtype = start.dtype();
  if (end.dtype() != dtype || (weight.rank() > 0 && weight.dtype() != dtype)) {
    fail("lerp: start, end and weight must have one dtype, not {}, {} and {}", dtype, end.dtype(), weight.dtype());
  }
  if (!is_floating(dtype)) refuse_dtype("lerp", dtype);
  const Tensor a = widened(start);
  const Tensor b = widened(end);
  const Tensor w = promoted(weight, a.dtype());
  // Stepping from the nearer end makes weights of 0 and 1 exact.
  const Tensor from_start = abs(w) < 0.5;
  return cast((a - b) * where(from_start, -w, 1 - w) + where(from_start, a, b), dtype);
}

const Operators operators{
    {"add(Tensor self, Operand other, Scalar alpha=1) -> Tensor", add},
    {"add(Scalar self, Tensor other, *, Scalar alpha=1) -> Tensor", add},
    {"sub(Tensor self, Operand other, Scalar alpha=1) -> Tensor", subtract},
    {"sub(Scalar self, Tensor other, *, Scalar alpha=1) -> Tensor", subtract},
    {"subtract(Tensor self, Operand other, Scalar alpha=1) -> Tensor", subtract},
    {"rsub(Tensor self, Operand other, Scalar alpha=1) -> Tensor",
     +[](const Operand& a, const Operand& b, Scalar alpha) { return subtract(b, a, alpha); }},
    {"neg(Tensor self) -> Tensor", +[](const Tensor& x) { return -x; }, kExactOut},
    {"negative(Tensor self) -> Tensor", +[](const Tensor& x) { return -x; }},
    {"positive(Tensor self) -> Tensor", positive},
    {"mul(Tensor self, Operand other) -> Tensor", primitive<Prim::Mul>},
    {"mul(Scalar self, Tensor other) -> Tensor", primitive<Prim::Mul>},
    {"multiply(Tensor self, Operand other) -> Tensor", primitive<Prim::Mul>},

    {"div(Tensor self, Operand other, *, str? rounding_mode=None) -> Tensor", divide},
    {"div(Scalar self, Tensor other) -> Tensor", divide_number},
    {"div(Scalar self, Tensor other, *, str? rounding_mode) -> Tensor", divide},
    {"div(Scalar self, Scalar other, *, str? rounding_mode) -> Tensor", divide},
    {"divide(Operand self, Operand other, *, str? rounding_mode=None) -> Tensor", divide},
    {"function::div(Scalar self, Tensor other) -> Tensor", true_divide},
    // Unlike their signs, these make a tensor of two numbers.
    {"function::add(Scalar self, Scalar other, *, Scalar alpha=1) -> Tensor", add},
    {"function::sub(Scalar self, Scalar other, *, Scalar alpha=1) -> Tensor", subtract},
    {"function::mul(Scalar self, Scalar other) -> Tensor", primitive<Prim::Mul>},
    {"function::div(Scalar self, Scalar other) -> Tensor", true_divide},
    {"script3::div(Tensor self, Operand other) -> Tensor", legacy_divide},
    {"script3::div(Tensor self, Operand other, *, Tensor out) -> Tensor", legacy_divide_into, kImpure},
    {"true_divide(Operand self, Operand other) -> Tensor", true_divide},
    {"floordiv(Tensor self, Operand other) -> Tensor", floor_divide},
    {"floordiv(Scalar self, Tensor other) -> Tensor", floor_divide},
    {"floor_divide(Operand self, Operand other) -> Tensor", floor_divide},
    {"remainder(Tensor self, Operand other) -> Tensor", remainder},
    {"remainder(Scalar self, Tensor other) -> Tensor", remainder},
    {"fmod(Tensor self, Operand other) -> Tensor", fmod},
    {"pow(Tensor self, Operand exponent) -> Tensor", pow},
    {"pow(Scalar self, Tensor exponent) -> Tensor", pow},

    {"maximum(Tensor self, Tensor other) -> Tensor", primitive<Prim::Max>},
    {"minimum(Tensor self, Tensor other) -> Tensor", primitive<Prim::Min>},
    {"max(Tensor self, Tensor other) -> Tensor", primitive<Prim::Max>},
    {"min(Tensor self, Tensor other) -> Tensor", primitive<Prim::Min>},
    {"addcmul(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor", addcmul},
    {"addcdiv(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor", addcdiv},
    {"lerp(Tensor self, Tensor end, Operand weight) -> Tensor", lerp},
};

}  // namespace

Tensor root(const Tensor& x, double degree) {
  const Tensor zero = eq(x, 0);
  return where(zero, degree > 0 ? 0 : kRealInfinity, power(where(zero, 1, x), 1 / degree));
}

}  // namespace rl
