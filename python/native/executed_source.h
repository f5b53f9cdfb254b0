#pragma once

#include "python.h"

namespace rl {

// Keeps the texts that Python compiles and that are in no file, so that their functions can be scripted.
void bind_executed_source(nb::module_& module);

}  // namespace rl
