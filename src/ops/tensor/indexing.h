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

// The slices of x at `index`, whose axes replace `axis`. It must be in range.
Tensor take_slices(const Tensor& x, int64_t axis, const Tensor& index);

Tensor at_least_vector(const Tensor& x);
// x with axes of size 1 added at its end.
Tensor with_trailing_axes(const Tensor& x, int64_t count);
// The coordinates of the true elements, a vector for each axis. Their number depends on data, so this flushes.
std::vector<Tensor> nonzero_by_axis(const Tensor& x);

// How an operator treats its indices. PyTorch's operators differ in both respects.
struct IndexRule {
  std::string_view op;
  std::string_view error_type;
  bool counts_from_end = false;
};

// The index as int64, counted from the start. One that turns out to be out of range raises.
Tensor checked_index(const IndexRule& rule, const Tensor& index, int64_t axis, int64_t size);
// The same for the index of gather or scatter, which has the rank of x and, but for `axis`, lies within it.
Tensor index_along(std::string_view op, const Tensor& x, int64_t axis, const Tensor& index);
// The coordinates of the elements that take_along reads.
std::vector<Tensor> coordinates_along(int64_t axis, const Tensor& index);
// The checked coordinates of whole slices of x, which has at least one axis.
std::vector<Tensor> slices_along(const IndexRule& rule, const Tensor& x, int64_t axis, const Tensor& index);
// The scatter primitive, where 16-bit floats are rounded only at the end.
Tensor scatter_with(Prim combiner, const Tensor& x, const std::vector<Tensor>& indices, const Tensor& values);

// Leaves the operator to the host if a leaf is to get a sparse gradient there. With no host it gets a dense one.
void refuse_sparse_gradient(std::string_view op, const Tensor& x, bool is_sparse);

}  // namespace rl
