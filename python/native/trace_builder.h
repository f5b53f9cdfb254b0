#pragma once

#include "python.h"

namespace rl {

// Binds TraceBuilder, which turns the steps of a trace into an ordinary IR function.
void bind_trace_builder(nb::module_& module);

}  // namespace rl
