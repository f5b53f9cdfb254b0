#pragma once

#include "nest/library_math.h"
#include "nest/nest.h"

namespace rl {

// Emits any elementwise primitive. The common functions are expanded inline, accurate to a few ulps, so that they fuse.
// Others with no instruction call `library`, which holds the address of library_math. A GPU has none, and there
// they are expanded too, for one lane.
Reg emit_primitive(Prim prim, DType dtype, std::initializer_list<Reg> operands, Reg library);
// e^x for an x that is at most about 0. What would be subnormal is 0.
Reg emit_decay(Reg x);
// As emit_primitive, for a function of Python's floats, whose last digits are the C library's.
Reg emit_python_function(Prim prim, std::initializer_list<Reg> operands, Reg library);

// Lowest power first.
Reg polynomial(Reg x, const std::vector<double>& coefficients);
// 1 / n! for n from `first` to `last`, where each is multiplied by `sign` once more than the one before.
std::vector<double> inverse_factorials(int first, int last, int step, double sign);
Reg with_sign_of(Reg magnitude, Reg x);
Reg holds_in_any_lane(Reg condition);

}  // namespace rl
