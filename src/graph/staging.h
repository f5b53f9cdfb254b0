#pragma once

#include <cstdint>

namespace rl {

// How many of this thread's graphs have been cut into stages (plan/stages.h). It tells the interpreter of a program
// whose sizes change with each step.
inline constinit thread_local int64_t staged_graphs = 0;

}  // namespace rl
