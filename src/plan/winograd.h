#pragma once

#include "plan/builder.h"

namespace rl {

// The convolution with fewer multiplies, or kNoNode if it cannot be had or would be no faster.
NodeId lower_by_winograd(PlanBuilder& builder, const Node& conv);

}  // namespace rl
