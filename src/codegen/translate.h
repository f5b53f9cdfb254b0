#pragma once

#include <llvm-c/Types.h>

#include <string>

#include "nest/nest.h"

namespace rl {

struct Abilities {
  bool masks_stores;     // well, or else a tail is stored in pieces
  bool converts_halves;  // between float16 and float32
};

// Adds the nest to the module, as a TaskFunction called `name`.
void translate(const Nest& nest, const std::string& name, LLVMModuleRef module, Abilities abilities);

}  // namespace rl
