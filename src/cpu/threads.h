#pragma once

#include <cstdint>

#include "kernels/backend.h"

// OpenMP's threads, which PyTorch shares, so that two pools do not spin against each other.
namespace rl {

int available_threads();
void run_in_parallel(TaskFunction function, const int64_t* arguments, int64_t tasks, int threads);

}  // namespace rl
