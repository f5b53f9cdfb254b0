#pragma once

#include "ir/value.h"

namespace rl {

// A copy of a module that lives wholly on our side. Its tensors are copies, marked constant, and the globals that its
// methods read are fixed. It has the `methods`, and whatever they may reach. To be called inside run_call.
Value freeze(const Value& module, std::span<const Symbol> methods);

}  // namespace rl
