#pragma once

#include "python.h"

namespace rl {

void bind_kernels(nb::module_& module);

}  // namespace rl
