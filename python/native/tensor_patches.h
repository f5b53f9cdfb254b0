#pragma once

#include "bound_names.h"
#include "ir/function.h"

namespace rl {

// A tensor's method is an operator, unless the program has replaced it, as by `torch.Tensor.relu = mine`. This sends
// such calls to the replacement, and notes the methods in `names`, so that a later patch is seen too.
void follow_tensor_patches(Function& function, BoundNames& names);

}  // namespace rl
