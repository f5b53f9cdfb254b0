#pragma once

#include "nest/library_math.h"
#include "nest/nest.h"

namespace rl {

// Emits any elementwise primitive. The common functions are expanded inline, accurate to a few ulps, so that they fuse.
// Others with no instruction call `library`, which holds the address of library_math.
Reg emit_primitive(Prim prim, DType dtype, std::initializer_list<Reg> operands, Reg library);
// e^x for an x that is at most about 0. What would be subnormal is 0.
Reg emit_decay(Reg x);
// As emit_primitive, for a function of Python's floats, whose last digits are the C library's.
Reg emit_python_function(Prim prim, std::initializer_list<Reg> operands, Reg library);

}  // namespace rl
