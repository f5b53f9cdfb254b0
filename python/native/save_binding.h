#pragma once

#include "python.h"

namespace rl {

void bind_save(nb::module_& module);

}  // namespace rl
