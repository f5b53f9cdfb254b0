#pragma once

#include "python.h"
#include "runtime/operator.h"

namespace rl {

// The Inspection (vm/inspection.h) for one of Python's functions. `rules` is its _standins.inspections.Inspection.
Value inspection_to_value(nb::handle function, nb::handle rules);
// Runs the operators by which a frozen or saved program reaches loggers and tells tensors apart. Nothing for any other.
std::optional<Value> inspect_for_copy(const Operator& op, Arguments arguments);

}  // namespace rl
