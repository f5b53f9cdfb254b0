#pragma once

#include "vm/reach.h"

namespace rl {

// A copy of what the module can reach, which refers to nothing of the host's and shares the memory of its tensors.
// Whatever cannot be copied, or is not reached, becomes a Refusal. To be called inside run_call.
Value take_snapshot(const Value& module, Reach reach);

}  // namespace rl
