#pragma once

#include "base/scalar.h"
#include "graph/primitive.h"

// What each elementwise primitive means, on one element.
namespace rl {

double real_arithmetic(Prim prim, double a, double b);
// The result still has to wrap to its dtype, whose width is `bits`.
int64_t integer_arithmetic(Prim prim, int64_t a, int64_t b, int64_t bits);
// Unary and binary primitives, on operands of `dtype`.
Scalar arithmetic(Prim prim, DType dtype, Scalar a, Scalar b);

Scalar identity_of(Prim reduction, DType dtype);

}  // namespace rl
