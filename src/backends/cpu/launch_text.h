#pragma once

#include "backends/cpu/launch.h"

namespace rl {

// One line for a launch, and one more for each stage of a pipeline. Kernels are named by the digests of their loop
// nests, and addresses are left out, so the text is the same in every process.
std::string to_text(const Launch& launch);

}  // namespace rl
