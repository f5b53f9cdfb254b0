#pragma once

#include <llvm-c/Types.h>

#include <string>

#include "nest/nest.h"

namespace rl {

struct Abilities {
  bool masks_stores;     // masked stores are fast; otherwise a partial vector is stored in pieces
  bool converts_halves;  // there are instructions that convert between float16 and float32
  bool is_gpu;
};

// Adds the nest to the module, as a TaskFunction called `name`. On a GPU it is a kernel, with an int64 parameter for
// each argument.
void translate(const Nest& nest, const std::string& name, LLVMModuleRef module, Abilities abilities);

}  // namespace rl
