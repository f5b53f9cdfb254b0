#pragma once

#include "backends/cpu/threads.h"

namespace rl {

// As run_in_parallel, but in portions of about a millisecond, between which it obeys a cancellation.
void run_stoppably(std::span<const Work> steps);

}  // namespace rl
