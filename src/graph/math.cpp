#include "graph/math.h"

#include "base/error.h"
#include "graph/recorder.h"

namespace rl {

DType default_dtype() { return Recorder::current().mode.default_dtype; }

DType floating_type(DType dtype) { return is_floating(dtype) ? dtype : default_dtype(); }

DType result_type(std::span<const Tensor> operands) {
  std::optional<DType> by_rank[3];
  for (const Tensor& x : operands) {
    std::optional<DType>& joined = by_rank[x.rank() > 0 ? 0 : x.is_number() ? 2 : 1];
    const DType dtype = x.is_number() && is_floating(x.dtype()) ? default_dtype() : x.dtype();
    joined = joined ? promote_types(*joined, dtype) : dtype;
  }
  std::optional<DType> result;
  for (const std::optional<DType>& dtype : by_rank) {
    if (dtype && (!result || category_of(*dtype) > category_of(*result))) result = dtype;
  }
  return result.value_or(default_dtype());
}

Tensor unary(Prim prim, const Tensor& x) {
  return apply(prim, kind_of(prim) == PrimKind::RealMath ? floating_type(x.dtype()) : x.dtype(), {x});
}

Tensor binary(Prim prim, const Operand& a, const Operand& b) {
  const DType dtype = a.dtype() == b.dtype() && a.rank() > 0 ? a.dtype() : result_type(a, b);
  return apply(prim, kind_of(prim) == PrimKind::RealMath ? floating_type(dtype) : dtype, {a, b});
}

Tensor operator/(const Operand& a, const Operand& b) {
  return apply(Prim::Div, floating_type(result_type(a, b)), {a, b});
}

Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  return apply(Prim::Select, result_type(a, b), {condition, a, b});
}

Tensor multiply_add(const Operand& a, const Operand& b, const Operand& c) {
  const DType dtype = result_type(std::initializer_list<Tensor>{a, b, c});
  return is_floating(dtype) ? apply(Prim::Fma, dtype, {a, b, c}) : a * b + c;
}

}  // namespace rl
