#pragma once

#include "ir/function.h"
#include "vm/instance.h"

// What an archive's code says about the device that it was written for.
namespace rl {

// Has each GPU that the code names stand for the device where its tensors have been loaded, or where the function's
// arguments are. A comparison still sees the name, since it asks where a tensor is.
void follow_arguments_device(Function& function);

// The source of torch.autocast does nothing, since PyTorch's executor knows the class by name and casts by itself.
// This gives the class its meaning for the CPU.
void define_autocast(Class& type);

}  // namespace rl
