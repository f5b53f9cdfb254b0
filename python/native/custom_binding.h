#pragma once

#include "python.h"
#include "runtime/operator.h"

// The custom operators that a Python program has registered with PyTorch.
namespace rl {

// PyTorch's function for one, or None. It raises for one that the running code is not trusted with.
nb::object find_custom_function(const Operator& op);

void bind_custom_operators(nb::module_& module);

}  // namespace rl
