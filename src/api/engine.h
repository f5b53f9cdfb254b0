#pragma once

#include "graph/executor.h"

namespace rl {

// The planner, wired to the CPU back end. One serves the whole process.
Executor& engine();

// How many kernels this process has compiled, as opposed to found in a cache.
int64_t kernels_compiled();

}  // namespace rl
