#pragma once

#include "plan/group.h"
#include "plan/plan_costs.h"

namespace rl {

struct Fusion {
  std::vector<Group> groups;  // in the order in which they run
  std::vector<Home> homes;    // of each node that is in memory
};

// Decides which nodes each kernel computes, and which are stored.
Fusion fuse(const Graph& graph, const PlanCosts& costs);

}  // namespace rl
