#pragma once

#include "backends/cpu/schedule.h"

namespace rl {

// For an Attention node, whose operands have dense rows. The task's own side is kOuter, and the other kInner.
Schedule schedule_attention(const Graph& graph, const std::vector<Home>& homes, NodeId id, const Target& target);

}  // namespace rl
