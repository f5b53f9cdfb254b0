#pragma once

#include "graph/executor.h"

namespace rl {

// The planner, wired to the CPU back end. One serves the whole process.
Executor& engine();

}  // namespace rl
