#pragma once

#include "runtime/value.h"

namespace rl {

// Whether a call may reach backward() or autograd.grad, as far as the names in its code tell. `self` is None for a
// function, or for a method that is bound.
bool asks_for_gradients(const Value& callee, const Value& self);

}  // namespace rl
