#pragma once

#include "kernels/backend.h"

namespace rl {

// As Backend::run, but in portions of about a millisecond, between which it obeys a cancellation.
void run_stoppably(std::span<const Work> steps, Backend& backend);

}  // namespace rl
