#pragma once

#include "backends/cpu/target.h"
#include "plan/builder.h"

namespace rl {

// `conv` has its operands in the builder already.
NodeId lower_convolution(PlanBuilder& builder, const Target& target, const Node& conv);

}  // namespace rl
