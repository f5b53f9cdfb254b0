#pragma once

#include "runtime/value.h"

// To be called inside run_call.
namespace rl {

// A copy of a module that lives wholly on our side. Its tensors are copies, marked constant, and the globals that its
// methods read are fixed. Its outline shows the entry points, the constants, the state that the code changes, and the
// `preserved` attributes and methods, whose names may have dots. The other members are marked as dropped.
Value freeze(const Value& module, std::span<const Symbol> preserved, bool allows_winograd = true);

// A copy of a value that is on our side, with the same classes and with tensors of its own.
Value copy_state(const Value& value);

}  // namespace rl
