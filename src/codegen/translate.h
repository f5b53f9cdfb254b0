#pragma once

#include <llvm-c/Types.h>

#include <string>

#include "codegen/compiler.h"
#include "nest/nest.h"

namespace rl {

// Adds the nest to the module, as a TaskFunction called `name`. On a GPU it is a kernel, with an int64 parameter for
// each argument.
void translate(const Nest& nest, const std::string& name, LLVMModuleRef module, const Machine& machine);

}  // namespace rl
