#pragma once

#include "ir/function.h"

namespace rl {

// How an archive's code may see the type of a container (runtime/container_types.h), where its items do not show it.
enum class TypeUse : uint8_t {
  Sums,     // the sum of no floats is a float
  Tensors,  // also, a tensor of no ints has their dtype
  Tests,    // isinstance may be asked about any container
};

TypeUse type_use_of(std::string_view source);

// Adds the instructions that give containers their types, as far as that use needs.
void mark_container_types(Function& function, TypeUse use);

}  // namespace rl
