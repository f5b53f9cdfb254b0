#pragma once

#include "ir/value.h"
#include "python.h"

// The weights of frozen and loaded modules, once Python has them. Each is then read from Python on every call.
namespace rl {

// The torch tensor that a lent or a foreign tensor stands for. Null for any other value.
nb::handle tensor_behind(const Value& value);

void bind_loans(nb::module_& module);

}  // namespace rl
