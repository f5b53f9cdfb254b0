#pragma once

#include <span>

#include "graph/executor.h"
#include "plan/backend.h"

namespace rl {

// The data of each wanted node, which must depend on constants alone, on the back end's device. Each weight of the
// CPU is spilled once it has been used, unless its Input is still to be read.
std::vector<Ref<Buffer>> compute_constants(const Graph& graph, std::span<const NodeId> wanted,
                                           const std::vector<bool>& is_still_read, const Job& job, Backend& backend);

}  // namespace rl
