#pragma once

#include "python.h"
#include "runtime/value.h"

// Torch tensors that we cannot read, as values.
namespace rl {

// A tensor has one value for as long as that value lives.
Value foreign_tensor(nb::handle tensor);
// Null for any other value.
nb::handle origin_of_foreign(const Value& value);
// Whether any of them, or of the sequences in them, is of a class with its own __torch_function__.
bool has_override(std::span<const Value> values, int depth);

}  // namespace rl
