#pragma once

#include <vector>

#include "graph/tensor.h"

// Indexing by tensors.
namespace rl {

// One entry for each leading axis: integers, or an absent tensor for the whole axis. A mask covers as many axes as
// it has.
using TensorIndices = std::vector<Tensor>;

// uint8 still serves as bool here.
inline bool is_mask(const Tensor& index) { return index.dtype() == DType::Bool || index.dtype() == DType::UInt8; }

// x[indices], which is a copy.
Tensor read_indexed(const Tensor& x, const TensorIndices& indices);
// x[indices] = values, or with `accumulate`, adds them.
void write_indexed(const Tensor& x, const TensorIndices& indices, const Tensor& values, bool accumulate);

// 0, 1, ... along one axis of a shape, with size 1 on the axes after it.
Tensor positions_along(const Dims& shape, int64_t axis);
// The elements of x at each position of `index`, which gives the coordinate on `axis`. It must be in range.
Tensor take_along(const Tensor& x, int64_t axis, const Tensor& index);

}  // namespace rl
