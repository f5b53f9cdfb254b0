#pragma once

#include <span>

#include "graph/graph.h"

namespace rl {

// As evaluate_node, for an Attention. It takes one query at a time.
void evaluate_attention(const Graph& graph, const Node& node, std::span<const std::byte* const> operands,
                        std::byte* result);

}  // namespace rl
