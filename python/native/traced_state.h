#pragma once

#include "python.h"

namespace rl {

// Adds what finds out which of Python's state a trace has read, and what checks it again in each call.
void bind_traced_state(nb::module_& module);

}  // namespace rl
