#pragma once

#include "graph/graph.h"

namespace rl {

// Roughly the cycles that a node takes on one core: in a kernel, or else in the plain evaluator.
double effort_of(const Graph& graph, NodeId id, bool is_compiled);

}  // namespace rl
