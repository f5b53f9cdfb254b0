#pragma once

#include "backends/cpu/schedule.h"

namespace rl {

// Lets a convolution leave out the steps of its depth that read only its padding, where that saves enough. Each padded
// axis becomes a place after the others, which counts along that axis from the start of the inside.
//
// Zero times an infinity is NaN, so the kernel leaves nothing out unless the product's guard is finite. That is the sum
// of the other operand.
void skip_margins(const Graph& graph, Schedule& schedule, const CostModel& costs);

}  // namespace rl
