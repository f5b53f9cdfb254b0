#pragma once

#include "export/script_types.h"

namespace rl {

struct Snapshot {
  Value root;
  std::optional<Obstacle> host_call;  // the first that the user's own code may make
};

// A copy of a module that refers to nothing of the host's, and shares its tensors' memory. Whatever cannot be copied
// becomes a Refusal. To be called inside run_call.
Snapshot take_snapshot(const Value& module);

}  // namespace rl
