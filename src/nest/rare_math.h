#pragma once

#include "nest/nest.h"

// The rarer functions, built from the common ones of vector_math.h.
namespace rl {

Reg emit_log_gamma(Reg x);
// What the CPU leaves to a library, for one lane. `b` is the second operand, or else `a` again.
Reg emit_without_library(Prim prim, Reg a, Reg b);

}  // namespace rl
