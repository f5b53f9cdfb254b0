#pragma once

#include "ops/nn/narrow_weights.h"
#include "runtime/value.h"

namespace rl {

// A copy of a loaded module, in which a property decodes each weight from its narrow form. `skipped` are the paths of
// submodules to leave as they are. To be called inside run_call.
Value with_narrow_weights(const Value& module, const Narrowing& how, std::span<const std::string> skipped);

}  // namespace rl
