#pragma once

#include "plan/sweep.h"

namespace rl {

// Lets a convolution leave out the steps of its depth that read only its padding, where that saves enough. Each padded
// axis becomes a place after the others, which counts along that axis from the start of the inside.
void skip_margins(const Graph& graph, Sweep& sweep);

}  // namespace rl
