#pragma once

#include <optional>

#include "runtime/operator.h"

namespace rl {

// Runs a product of one of PyTorch's sparse matrices with a dense tensor, on the indices and values where they lie.
// Nothing for any other call, which is then PyTorch's to run.
std::optional<Value> multiply_sparse(const Operator& op, Arguments arguments);

}  // namespace rl
