#pragma once

#include "python.h"

namespace rl {

// For each candidate, whether it would outlive the `holders`. The objects in `lasting` are taken to, with all that they
// hold. Where it cannot tell, the answer is yes.
nb::list would_outlive(const nb::list& candidates, const nb::tuple& holders, const nb::tuple& lasting);

}  // namespace rl
