#pragma once

#include "python.h"

// The tensor operators that a module's code mentions.
namespace rl {

void bind_operator_names(nb::module_& module);

}  // namespace rl
