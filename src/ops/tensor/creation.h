#pragma once

#include <optional>

#include "runtime/value.h"

namespace rl {

// A new tensor from a number, a tensor, or nested sequences of them. Unless a dtype is wanted, the data decides.
Tensor tensor_from_data(const Value& data, std::optional<DType> wanted);

// Raises unless these options, each of which may be None, ask for an ordinary tensor on the CPU.
void check_placement(const Value& layout, const Value& pin_memory);
// Sets the flag of x itself, and gives x.
Tensor with_requires_grad(const Tensor& x, bool requires_grad);

// An int64 vector, and the elements of an integer tensor, which has to be computed for that.
Tensor index_vector(const std::vector<int64_t>& values);
std::vector<int64_t> integers_of(const Tensor& x);

}  // namespace rl
