// Comparisons of tensors, tests of their elements, and operations on truth values and bits.
#include "ops/define.h"
#include "ops/tensor/elementwise.h"

namespace rl {
namespace {

template <Prim prim>
Tensor primitive(const Operand& a, const Operand& b) {
  return binary(prim, a, b);
}

// The primitive has its operands the other way round, but the first one written still decides the layout.
template <Prim prim>
Tensor mirrored(const Operand& a, const Operand& b) {
  Tensor result = binary(prim, b, a);
  if (a.rank() == 0 || b.rank() == 0 || result.rank() < 2 || a.strides() == b.strides()) return result;
  const Tensor model = eq(a, b);
  return model.strides() == result.strides() ? result
                                             : copy_in_order(result, axes_by_stride(model.sizes(), model.strides()));
}

template <Prim prim>
Tensor logical(const Operand& a, const Operand& b) {
  const DType common = result_type(a, b);
  return apply(prim, DType::Bool, {cast(a, common), cast(b, common)});
}

Tensor invert(const Tensor& x) {
  if (is_floating(x.dtype())) fail_as(kTypeError, "~ takes integer and bool tensors, not one of dtype {}", x.dtype());
  return ~x;
}

Tensor is_nan(const Tensor& x) { return ne(x, x); }

Tensor is_infinite(const Tensor& x) { return is_floating(x.dtype()) ? eq(abs(x), kRealInfinity) : ne(x, x); }

Tensor is_finite(const Tensor& x) { return is_floating(x.dtype()) ? abs(x) < kRealInfinity : eq(x, x); }

Tensor is_close(const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
  if (a.dtype() != b.dtype()) fail("isclose: the dtypes {} and {} must be the same", a.dtype(), b.dtype());
  if (rtol < 0 || atol < 0) fail("isclose: rtol={} and atol={} must not be negative", rtol, atol);
  const Tensor reference = cast(b, floating_type(b.dtype()));
  const Tensor error = abs(cast(a, reference.dtype()) - reference);
  const Tensor close = eq(a, b) | (is_finite(error) & (error <= abs(reference * rtol) + atol));
  return equal_nan ? close | (is_nan(a) & is_nan(b)) : close;
}

bool holds_everywhere(const Tensor& condition) {
  return reduce(Prim::ReduceMin, condition, all_axes(condition.rank()), false).item().to_bool();
}

template <Prim reduction>
Tensor is_true(const Tensor& x) {
  if (x.dtype() != DType::Bool) fail("expected a bool tensor, but got one of dtype {}", x.dtype());
  return reduce(reduction, x, all_axes(x.rank()), false);
}

void assert_lazily(const Tensor& x, const std::string& message) {
  if (x.numel() != 1) fail("the truth of a tensor with {} elements is ambiguous", x.numel());
  raise_where(eq(x, 0), number(0), kRuntimeError, [message](int64_t /*witness*/) { return message; });
}

// `2 == x` is x's own method with the operands exchanged. PyTorch's functions have no such form.
Tensor refuse_number_first() { fail_as(kTypeError, "the first argument of a comparison function must be a tensor"); }

const Operators operators{
    {"function::eq(Scalar self, Tensor other) -> Tensor", refuse_number_first},
    {"function::ne(Scalar self, Tensor other) -> Tensor", refuse_number_first},
    {"function::lt(Scalar self, Tensor other) -> Tensor", refuse_number_first},
    {"function::le(Scalar self, Tensor other) -> Tensor", refuse_number_first},
    {"function::gt(Scalar self, Tensor other) -> Tensor", refuse_number_first},
    {"function::ge(Scalar self, Tensor other) -> Tensor", refuse_number_first},

    {"eq(Tensor self, Operand other) -> Tensor", primitive<Prim::Eq>},
    {"eq(Scalar self, Tensor other) -> Tensor", primitive<Prim::Eq>},
    {"ne(Tensor self, Operand other) -> Tensor", primitive<Prim::Ne>},
    {"ne(Scalar self, Tensor other) -> Tensor", primitive<Prim::Ne>},
    {"lt(Tensor self, Operand other) -> Tensor", primitive<Prim::Lt>},
    {"lt(Scalar self, Tensor other) -> Tensor", primitive<Prim::Lt>},
    {"le(Tensor self, Operand other) -> Tensor", primitive<Prim::Le>},
    {"le(Scalar self, Tensor other) -> Tensor", primitive<Prim::Le>},
    {"gt(Tensor self, Operand other) -> Tensor", mirrored<Prim::Lt>},
    {"gt(Scalar self, Tensor other) -> Tensor", mirrored<Prim::Lt>},
    {"ge(Tensor self, Operand other) -> Tensor", mirrored<Prim::Le>},
    {"ge(Scalar self, Tensor other) -> Tensor", mirrored<Prim::Le>},
    {"not_equal(Tensor self, Operand other) -> Tensor", primitive<Prim::Ne>},
    {"less(Tensor self, Operand other) -> Tensor", primitive<Prim::Lt>},
    {"less_equal(Tensor self, Operand other) -> Tensor", primitive<Prim::Le>},
    {"greater(Tensor self, Operand other) -> Tensor", mirrored<Prim::Lt>},
    {"greater_equal(Tensor self, Operand other) -> Tensor", mirrored<Prim::Le>},

    {"isnan(Tensor self) -> Tensor", is_nan},
    {"isinf(Tensor self) -> Tensor", is_infinite},
    {"isfinite(Tensor self) -> Tensor", is_finite},
    {"isposinf(Tensor self) -> Tensor", +[](const Tensor& x) { return eq(x, kRealInfinity); }, kExactOut},
    {"isneginf(Tensor self) -> Tensor", +[](const Tensor& x) { return eq(x, -kRealInfinity); }, kExactOut},
    {"isclose(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool equal_nan=False) -> Tensor",
     is_close},
    {"allclose(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool equal_nan=False) -> bool",
     +[](const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
       return holds_everywhere(is_close(a, b, rtol, atol, equal_nan));
     }},
    {"equal(Tensor self, Tensor other) -> bool",
     +[](const Tensor& a, const Tensor& b) { return a.sizes() == b.sizes() && holds_everywhere(eq(a, b)); }},

    {"logical_and(Tensor self, Tensor other) -> Tensor", logical<Prim::And>, OnComplex::Nonzero},
    {"logical_or(Tensor self, Tensor other) -> Tensor", logical<Prim::Or>, OnComplex::Nonzero},
    {"logical_xor(Tensor self, Tensor other) -> Tensor", logical<Prim::Xor>, OnComplex::Nonzero},
    {"logical_not(Tensor self) -> Tensor", +[](const Tensor& x) { return apply(Prim::Not, DType::Bool, {x}); },
     OnComplex::Nonzero},

    {"__and__(Tensor self, Operand other) -> Tensor", primitive<Prim::And>},
    {"__and__(Scalar self, Tensor other) -> Tensor", primitive<Prim::And>},
    {"__or__(Tensor self, Operand other) -> Tensor", primitive<Prim::Or>},
    {"__or__(Scalar self, Tensor other) -> Tensor", primitive<Prim::Or>},
    {"__xor__(Tensor self, Operand other) -> Tensor", primitive<Prim::Xor>},
    {"__xor__(Scalar self, Tensor other) -> Tensor", primitive<Prim::Xor>},
    {"__lshift__(Tensor self, Operand other) -> Tensor", primitive<Prim::Shl>},
    {"__lshift__(Scalar self, Tensor other) -> Tensor", primitive<Prim::Shl>},
    {"__rshift__(Tensor self, Operand other) -> Tensor", primitive<Prim::Shr>},
    {"__rshift__(Scalar self, Tensor other) -> Tensor", primitive<Prim::Shr>},
    {"__invert__(Tensor self) -> Tensor", invert},
    {"bitwise_and(Operand self, Operand other) -> Tensor", primitive<Prim::And>},
    {"bitwise_or(Operand self, Operand other) -> Tensor", primitive<Prim::Or>},
    {"bitwise_xor(Operand self, Operand other) -> Tensor", primitive<Prim::Xor>},
    {"bitwise_left_shift(Operand self, Operand other) -> Tensor", primitive<Prim::Shl>},
    {"bitwise_right_shift(Operand self, Operand other) -> Tensor", primitive<Prim::Shr>},
    {"bitwise_not(Tensor self) -> Tensor", +[](const Tensor& x) { return ~x; }},

    {"isreal(Tensor self) -> Tensor", +[](const Tensor& x) { return eq(x, x) | ne(x, x); }},
    {"_is_all_true(Tensor self) -> Tensor", is_true<Prim::ReduceMin>},
    {"_is_any_true(Tensor self) -> Tensor", is_true<Prim::ReduceMax>},
    {"_assert_async(Tensor self, str assert_msg='the asserted tensor is zero') -> NoneType", assert_lazily,
     kImpure | kRepeatable},
};

}  // namespace
}  // namespace rl
