#pragma once

#include "backends/cpu/target.h"
#include "plan/builder.h"

namespace rl {

// The convolution with fewer multiplies, or kNoNode if it cannot be had or would be no faster.
NodeId lower_by_winograd(PlanBuilder& builder, const Target& target, const Node& conv);

}  // namespace rl
