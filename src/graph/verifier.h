#pragma once

#include <string_view>

#include "graph/graph.h"

namespace rl {

// Checks that the graph is what graph.h describes. Raises an internal error that names the node and `pass`, which made
// the graph.
void verify(const Graph& graph, std::string_view pass);

}  // namespace rl
