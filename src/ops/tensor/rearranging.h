#pragma once

#include <vector>
#include "ops/define.h"

// The ways to arrange elements that other families are written with.
namespace rl {

// The shape of x with `sizes` in place of the axes from `first` up to `end`.
Dims replace_axes(const Tensor& x, int64_t first, int64_t end, const Dims& sizes);
Tensor flatten(const Tensor& x, int64_t start = 0, int64_t end = -1);
Tensor move_axes(const Tensor& x, const Dims& from, const Dims& to);
Tensor diagonal(const Tensor& x, int64_t offset, int64_t row_axis, int64_t column_axis);
std::vector<Tensor> meshgrid(const std::vector<Tensor>& tensors, const Value& indexing);
// Python's functions take the tensors one by one, where the operators take a list.
std::vector<Tensor> spread_tensors(const Tensor& first, Rest rest);

// Both promote.
Tensor cat(const std::vector<Tensor>& tensors, int64_t axis);
Tensor stack(const std::vector<Tensor>& tensors, int64_t axis);
// Each element so many times in a row. The axis is not negative, and the result may be a view.
Tensor repeat_elements(const Tensor& x, int64_t axis, int64_t times);
// Pads one axis, or with negative edges, crops it.
Tensor pad_axis(const Tensor& x, int64_t axis, int64_t low, int64_t high, Scalar fill = 0);
// The rows and the columns of the elements of a matrix from a diagonal up, or from it down: [2, count].
Tensor triangle_indices(int64_t rows, int64_t columns, int64_t offset, bool upper);

}  // namespace rl
