#pragma once

#include "nest/nest.h"

namespace rl {

// Emits any elementwise primitive. The common float32 functions are expanded inline, accurate to a few ulps, so that
// they fuse. Others with no instruction call `library`, which holds the address of library_math.
Reg emit_primitive(Prim prim, DType dtype, std::initializer_list<Reg> operands, Reg library);

// Applies a primitive to `count` elements at `data`, in place. The second operands follow them.
// `code` is the primitive, with the dtype in its second byte.
void library_math(int64_t code, int64_t count, std::byte* data);

}  // namespace rl
