#pragma once

#include "python.h"

namespace rl {

// Binds the functions that find which Python state a trace reads, and the guard that checks it in each call.
void bind_traced_state(nb::module_& module);

}  // namespace rl
