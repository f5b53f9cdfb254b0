#pragma once

#include <optional>

#include "graph/tensor.h"

namespace rl {

// The storage_offset() that PyTorch would report for a view of one of Python's tensors or arrays, whose storage may
// begin before ours. Nothing for any other tensor.
std::optional<int64_t> offset_in_owner(const Tensor& x);

}  // namespace rl
