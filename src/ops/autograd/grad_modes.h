#pragma once

#include "runtime/value.h"

namespace rl {

// For a `with` statement. Each is false unless the manager is torch.no_grad() or one of its kin.
bool enter_grad_mode(const Value& manager);
bool leave_grad_mode(const Value& manager);

}  // namespace rl
