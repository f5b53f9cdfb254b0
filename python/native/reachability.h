#pragma once

#include "python.h"

namespace rl {

// For each candidate, whether it would stay alive if the `holders` were freed. The objects in `lasting` are assumed to
// stay alive, with all that they hold. Where it cannot tell, the answer is yes.
nb::list would_outlive(const nb::list& candidates, const nb::tuple& holders, const nb::tuple& lasting);

}  // namespace rl
