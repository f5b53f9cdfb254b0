#pragma once

#include "python.h"
#include "runtime/object.h"

namespace rl {

// The method `get`, `set` or `reset` of Python's ContextVar, where the first argument is the variable. Nothing if the
// call is not a usual one, so that Python must make it.
std::optional<Value> use_context_variable(std::string_view method, Arguments arguments);

}  // namespace rl
