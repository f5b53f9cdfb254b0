#pragma once

#include "vm/replay.h"
#include "vm/replayer.h"

namespace rl {

// Makes the call and flushes. If the call did anything that a Replay cannot repeat, `replay` stays null and `obstacle`
// says what that was.
Value call_and_record(const Value& callee, Arguments arguments, bool follows_decisions,
                      std::shared_ptr<const Replay>& replay, ReplayObstacle& obstacle);

}  // namespace rl
