#pragma once

#include "python.h"

namespace rl {

void bind_explain(nb::module_& module);

}  // namespace rl
