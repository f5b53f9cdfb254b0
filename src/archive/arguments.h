#pragma once

#include "runtime/object.h"

namespace rl {

// Archive code counts on its annotations, so a call from outside converts its arguments to them in place, as
// TorchScript does, and raises for one that does not fit. Containers are copied. `arguments` are those of
// method.call: they include the receiver unless the method is bound. Their number is left for the call to check.
void conform_arguments(Callable& method, Arguments arguments);
// The same for a value that is stored from outside.
Value conform_attribute(const Outline::Member& member, const Value& value);
bool can_conform(const Value& value, const Type& type);

}  // namespace rl
