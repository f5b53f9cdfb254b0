#pragma once

#include "plan/builder.h"

namespace rl {

// `conv` has its operands in the builder already.
NodeId lower_convolution(PlanBuilder& builder, const Node& conv);

}  // namespace rl
