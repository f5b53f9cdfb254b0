#pragma once

#include <functional>
#include <initializer_list>
#include <span>

#include "graph/attributes.h"
#include "graph/tensor.h"

// The primitives, on tensors. Each records a node and gives a new tensor, and raises where its operands do not fit.
// None promotes types; those that do arithmetic take 16-bit floats by way of float32.
namespace rl {

Tensor full(const Dims& sizes, Scalar value, DType dtype);
// A Python number as a tensor with no dimensions.
Tensor number(Scalar value);
// 0, 1, ... count - 1, as int64.
Tensor iota(int64_t count);

// Broadcasts, converts the operands to `dtype` and computes in it. Comparisons give bools, and Select's first
// operand is one. The result is laid out as PyTorch would lay it out.
Tensor apply(Prim prim, DType dtype, std::initializer_list<Tensor> operands);
// Gives x itself if it has that dtype already.
Tensor cast(const Tensor& x, DType dtype);
// The same bits as another dtype of the same width, in a new tensor.
Tensor bitcast(const Tensor& x, DType dtype);
// A copy that keeps the order of the axes in memory.
Tensor clone(const Tensor& x);
// A copy whose axes lie in memory in `order`, outermost first.
Tensor copy_in_order(const Tensor& x, const Dims& order);
Tensor contiguous_copy(const Tensor& x);

// Broadcasts `source`, converts it and stores it in the target's elements.
void assign(const Tensor& target, const Tensor& source);

// Where the gradient of a maximum or a minimum goes if several operands are equal to it.
enum class Tie : uint8_t { Shared, First, Second };

// `axes` are distinct; none gives a copy. Over no elements the result is the reduction's identity.
Tensor reduce(Prim reduction, const Tensor& x, const Dims& axes, bool keep_axes, Tie tie = Tie::Shared);
// The running reduction along an axis.
Tensor scan(Prim reduction, const Tensor& x, int64_t axis);
// The indices of the elements along an axis, in their new order, as far as the method finds them.
Tensor argsort(const Tensor& x, int64_t axis, SortOrder ordering);
// Stable, and NaN counts as the largest.
inline Tensor argsort(const Tensor& x, int64_t axis, bool descending) {
  return argsort(x, axis, SortOrder{SortOrder::Stable, descending});
}
// The operands have one leading axis for the batch. Gives [batch, width], with no history.
Tensor run_routine(Routine routine, std::span<const Tensor> operands, int64_t width);

// An edge for each axis. Negative ones crop.
Tensor pad(const Tensor& x, const Dims& low, const Dims& high, Scalar fill);
// The parts have one dtype and one rank.
Tensor concat(std::span<const Tensor> parts, int64_t axis);

// Chosen elements of a row-major array. For x[rows] with x of shape [9, 4], `offsets` is 4 * rows[:, None] and
// `strides` is [0, 1], so there is an offset for each row and not for each element.
struct Places {
  // indices[i] is an int64 tensor that indexes axis i of the array, and they broadcast together. The chosen elements
  // have their shape, followed by the remaining axes. An index out of range is clamped, so check it first.
  static Places of(const Dims& array, std::span<const Tensor> indices);

  Dims array;  // its shape
  Dims shape;  // of the chosen elements
  Dims strides;
  Tensor offsets;  // they broadcast to `shape`, and add to the positions that the strides give
};

Tensor gather(const Tensor& x, const Places& places);
inline Tensor gather(const Tensor& x, std::span<const Tensor> indices) {
  return gather(x, Places::of(x.sizes(), indices));
}
// A contiguous copy of x in which the elements that gather would read are combined with `values`, which broadcast to
// that shape. `combiner` is Copy to replace them, or a binary primitive. Repeated indices apply in order. Assigning the
// result to x makes no copy.
Tensor scatter(const Tensor& x, const Places& places, const Tensor& values, Prim combiner);
inline Tensor scatter(const Tensor& x, std::span<const Tensor> indices, const Tensor& values, Prim combiner) {
  return scatter(x, Places::of(x.sizes(), indices), values, combiner);
}

// [..., M, K] times [..., K, N], whose leading axes broadcast.
Tensor batched_matmul(const Tensor& a, const Tensor& b);
// Cross-correlates [N, C, spatial...] with [filters, C / groups, taps...].
Tensor convolve(const Tensor& x, const Tensor& weight, const ConvGeometry& geometry);
// The same two for uint8 or int8 times int8, with sums of int32.
Tensor widening_matmul(const Tensor& a, const Tensor& b);
Tensor widening_convolve(const Tensor& x, const Tensor& weight, const ConvGeometry& geometry);

// Raises an error of `type`, as if here and now, if any element of `bad` turns out true. `describe` gets an element
// of the integer tensor `witness` from such a place. The two broadcast together.
void raise_where(const Tensor& bad, const Tensor& witness, std::string_view type,
                 std::function<std::string(int64_t)> describe);

}  // namespace rl
