#pragma once

#include "python.h"

namespace rl {

// TraceBuilder, which turns the steps of a trace into a function like any other.
void bind_trace_builder(nb::module_& module);

}  // namespace rl
