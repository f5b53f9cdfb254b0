#pragma once

#include <llvm-c/Types.h>

#include <string>

#include "kernels/nest.h"

namespace rl {

// Adds the nest to the module, as a TaskFunction called `name`.
void translate(const Nest& nest, const std::string& name, LLVMModuleRef module);

}  // namespace rl
