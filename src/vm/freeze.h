#pragma once

#include "runtime/value.h"

// These functions must be called inside run_call.
namespace rl {

// Copies a module into native Instances. Its tensors are copied and marked constant, and the globals that its methods
// read become constants. Users still see the entry points, the constants, the state that the code changes, and the
// `preserved` attributes and methods, whose names may be dotted paths. The other members are marked as dropped.
Value freeze(const Value& module, std::span<const Symbol> preserved, bool allows_winograd = true);

// Deep-copies a native value. The copy shares its classes with the original, but not its tensors.
// With a device, all the copy's tensors are there.
Value copy_state(const Value& value, std::optional<Device> device = std::nullopt);

}  // namespace rl
