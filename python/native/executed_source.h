#pragma once

#include "python.h"

namespace rl {

// Records source text that Python compiles from no file, as by exec(), so that its functions can be scripted.
void bind_executed_source(nb::module_& module);

}  // namespace rl
