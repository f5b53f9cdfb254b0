#pragma once

#include <span>

#include "graph/tensor.h"

namespace rl {

// The indices of the elements along an axis, in their new order.
Tensor argsort(const Tensor& x, int64_t axis, SortOrder ordering);

// The same for one row in memory.
void order_row(SortOrder ordering, DType dtype, const std::byte* row, std::span<int64_t> order);

}  // namespace rl
