#pragma once

#include "ops/tensor/elementwise.h"

// Makes operators of formulas that are written for float32 and float64.
namespace rl {

// Makes integers floating, and rounds once at the end.
template <Tensor (*formula)(const Tensor&)>
Tensor real(const Tensor& x) {
  const DType dtype = floating_type(x.dtype());
  return cast(formula(promoted(x, dtype)), dtype);
}

// The same, for a formula that would lose too many digits in float32.
template <Tensor (*formula)(const Tensor&)>
Tensor precise(const Tensor& x) {
  return cast(formula(promoted(x, DType::Float64)), floating_type(x.dtype()));
}

template <Tensor (*formula)(const Tensor&, const Tensor&)>
Tensor real_pair(const Operand& a, const Operand& b) {
  const DType dtype = floating_type(result_type(a, b));
  return cast(formula(promoted(a, dtype), promoted(b, dtype)), dtype);
}

}  // namespace rl
