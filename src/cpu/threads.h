#pragma once

#include <span>

#include "kernels/backend.h"

// OpenMP's threads, which PyTorch shares, so that two pools do not spin against each other.
namespace rl {

int available_threads();
// For every thread of the process, whereas OpenMP keeps a count for each.
void choose_threads(int count);
// See Backend::run.
void run_in_parallel(std::span<const Work> steps);

}  // namespace rl
