#pragma once

#include "python.h"

namespace rl {

void bind_quantize(nb::module_& module);

}  // namespace rl
