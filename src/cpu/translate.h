#pragma once

#include <llvm-c/Types.h>

#include <string>

#include "kernels/nest.h"

namespace rl {

// Adds the nest to the module, as a TaskFunction called `name`. Unless the processor `masks_stores` well, a tail is
// stored in pieces.
void translate(const Nest& nest, const std::string& name, LLVMModuleRef module, bool masks_stores);

}  // namespace rl
