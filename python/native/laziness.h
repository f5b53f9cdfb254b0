#pragma once

#include "runtime/value.h"

namespace rl {

class Border;

// Whether the value may hold a tensor that Python does not have yet, so that converting it would need a flush.
bool is_lazy(Border& border, const Value& value);

}  // namespace rl
