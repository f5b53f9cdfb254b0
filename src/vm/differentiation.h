#pragma once

#include "runtime/value.h"

namespace rl {

// Whether a call may reach backward() or autograd.grad, estimated from the names in its code. `self` is None for a
// function or a bound method.
bool asks_for_gradients(const Value& callee, const Value& self);

}  // namespace rl
