#pragma once

#include "vm/replay.h"

namespace rl {

// Makes the call and flushes. `replay` stays null if the call did anything that a Replay cannot repeat.
Value call_and_record(const Value& callee, Arguments arguments, std::shared_ptr<const Replay>& replay);

}  // namespace rl
