#pragma once

#include "backends/cuda/cost_model.h"
#include "plan/builder.h"

namespace rl::cuda {

// Reduces the axes after the kept ones, in the order of memory. One block takes each row, or each few columns, so with
// few of those the reduction is first taken in parts.
NodeId lower_reduction(PlanBuilder& builder, Prim prim, NodeId source, size_t kept_axes, const CostModel& costs);

}  // namespace rl::cuda
