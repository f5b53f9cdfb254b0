#pragma once

#include "plan/fusion.h"

namespace rl {

// Runs a group as early as it can if it frees more memory than it takes. Fusion puts work where its result is wanted,
// and a gradient that waited for the optimizer would hold its activations until then.
void hasten_releases(const Graph& graph, const PlanCosts& costs, Fusion& fusion);

}  // namespace rl
