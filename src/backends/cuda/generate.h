#pragma once

#include "backends/cuda/kernel.h"
#include "nest/nest.h"

namespace rl::cuda {

// Writes the work of one thread into the nest. Gives the kernel's arguments that it takes, in the order of its
// parameters.
std::vector<int> generate(const Kernel& kernel, Nest& nest);

}  // namespace rl::cuda
