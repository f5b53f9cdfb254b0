#pragma once

#include "graph/executor.h"
#include "plan/group.h"
#include "plan/rewrite.h"

namespace rl {

// The recorded node that says most about what a group does.
NodeId origin_of(const Group& group, const Rewritten& rewritten);
// A group as `explain` shows it.
LaunchRecord summarize(const Group& group, const Rewritten& rewritten, const Graph& recorded);

}  // namespace rl
