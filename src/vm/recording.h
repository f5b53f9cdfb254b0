#pragma once

#include "vm/replay.h"
#include "vm/replayer.h"

namespace rl {

class Code;
class Survey;

// Makes the call and flushes. If the call did anything that a Replay cannot repeat, `replay` stays null and `obstacle`
// says what that was.
Value call_and_record(const Value& callee, Arguments arguments, bool follows_decisions,
                      std::shared_ptr<const Replay>& replay, ReplayObstacle& obstacle);

// The same for a call within a call, some of whose arguments' leaves are live (live_calls.cpp). Nothing may be pending.
Value run_and_record(const Value& callee, const Code& code, std::vector<Value> parameters,
                     const std::vector<bool>& is_live, const Survey& survey, std::shared_ptr<const Replay>& replay);

}  // namespace rl
