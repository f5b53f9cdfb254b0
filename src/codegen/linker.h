#pragma once

#include <memory>
#include <string>

#include "nest/compiled.h"

namespace rl {

// The kernel called `name`, if its code is in memory.
std::shared_ptr<const CompiledKernel> find_linked(const std::string& name);
// Puts object code in memory, unless it is there already.
std::shared_ptr<const CompiledKernel> link_object(const std::string& name, const std::string& object);

}  // namespace rl
