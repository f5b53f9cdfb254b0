#pragma once

#include <span>

#include "graph/executor.h"

// The plain evaluator: one primitive at a time, with no generated code. Real arithmetic is done in float64.
namespace rl {

// Computes a node from its operands, each in row-major memory. For an Update or a Scatter, `result` may be its base.
void evaluate_node(const Graph& graph, NodeId id, std::span<const std::byte* const> operands, std::byte* result);

}  // namespace rl
