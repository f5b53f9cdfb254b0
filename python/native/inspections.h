#pragma once

#include "python.h"
#include "runtime/value.h"

namespace rl {

// The Inspection (vm/inspection.h) for one of Python's functions. `rules` is its _standins.inspections.Inspection.
Value inspection_to_value(nb::handle function, nb::handle rules);

}  // namespace rl
