#pragma once

#include "python.h"
#include "runtime/value.h"

// "Foreign" tensors are torch tensors that Rushlight cannot read, such as sparse ones. PyTorch runs their operators.
namespace rl {

// The same tensor gives the same Value, for as long as that Value lives.
Value foreign_tensor(nb::handle tensor);
// The torch tensor behind a foreign tensor. Null for any other value.
nb::handle origin_of_foreign(const Value& value);
// Whether any of them, or of the sequences in them, is of a class with its own __torch_function__.
bool has_override(std::span<const Value> values, int depth);

}  // namespace rl
