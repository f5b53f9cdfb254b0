#pragma once

#include <span>

#include "graph/executor.h"
#include "plan/draft.h"
#include "plan/group.h"

namespace rl {

// What to tell users of the launch that runs some of the groups, and the recorded node whose line it is credited to.
std::pair<LaunchRecord, NodeId> summarize(std::span<const Group> all, std::span<const int> groups, const Draft& draft,
                                          const Graph& recorded);

}  // namespace rl
