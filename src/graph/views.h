#pragma once

#include "graph/tensor.h"

// Views share their source's storage, and record nothing. Axes may be negative; bad arguments raise.
namespace rl {

// Strides and offset count in the storage.
Tensor as_strided(const Tensor& x, Dims sizes, Dims strides, int64_t offset);
// The same elements, with no history.
Tensor detached(const Tensor& x);
Tensor alias(const Tensor& x);
Tensor permute(const Tensor& x, const Dims& order);
Tensor transpose(const Tensor& x, int64_t a, int64_t b);
Tensor move_axis(const Tensor& x, int64_t from, int64_t to);
// A size of -1 keeps the source's.
Tensor expand(const Tensor& x, const Dims& sizes);
// Undoes expand: an axis along which the elements repeat gets size 1.
Tensor without_repeats(const Tensor& x);
// Clamps its bounds as Python does. The step is positive.
Tensor slice(const Tensor& x, int64_t axis, int64_t start, int64_t stop, int64_t step = 1);
Tensor select(const Tensor& x, int64_t axis, int64_t index);
Tensor unsqueeze(const Tensor& x, int64_t axis);
// Leaves an axis whose size is not 1.
Tensor squeeze(const Tensor& x, int64_t axis);
// Has a negative stride, which PyTorch cannot hold: clone it before a user sees it.
Tensor reversed(const Tensor& x, int64_t axis);
// Windows along `axis`, which then counts them, with their elements on a new last axis.
Tensor windows(const Tensor& x, int64_t axis, int64_t size, int64_t step, int64_t dilation = 1);

// One size may be -1. view raises where the strides do not allow the shape, and reshape copies.
Tensor view(const Tensor& x, const Dims& sizes);
Tensor reshape(const Tensor& x, const Dims& sizes);

}  // namespace rl
