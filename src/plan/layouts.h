#pragma once

#include "plan/builder.h"

// Rules that move a permutation from a node's operands to its result:
//
//   relu(permute(conv))   becomes   permute(relu(conv))
//
// So the channels-last array that one convolution writes reaches the next one with no copy.
namespace rl {

// For an elementwise node, a Pad or a Concat.
NodeId add_in_operands_layout(PlanBuilder& builder, Node node);
// Slices of a permuted array are read where they lie, and keep its layout.
// `can_wait` says whether an array will still be as it is when the Gather runs.
NodeId add_gather(PlanBuilder& builder, Node node, const std::function<bool(NodeId)>& can_wait);

}  // namespace rl
