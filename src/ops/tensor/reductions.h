#pragma once

#include <optional>
#include <utility>
#include "graph/math.h"

// The reductions that other families are written with.
namespace rl {

using ValuesAndIndices = std::pair<Tensor, Tensor>;

// To most reductions, an empty list of axes means all of them too.
Dims axes_or_all(const Tensor& x, const std::optional<Dims>& axes);
// The size of an axis, which is 1 for a tensor that has none.
int64_t length_of(const Tensor& x, int64_t axis);
// How many elements go into each result.
int64_t count_over(const Tensor& x, const Dims& axes);
// Integers and bools are summed and multiplied as int64.
Tensor accumulable(const Tensor& x, std::optional<DType> dtype = std::nullopt);

inline Tensor sum_over(const Tensor& x, const Dims& axes, bool keep = false) {
  return reduce(Prim::ReduceSum, x, axes, keep);
}
inline Tensor sum_of_all(const Tensor& x) { return sum_over(x, all_axes(x.rank())); }

// For a result, such as a median, that is one of the elements of x along `axes`: those equal to it share its gradient.
// A NaN equals nothing, unless `matches_nan`.
Tensor shared_among_equals(const Tensor& result, const Tensor& x, const Dims& axes, bool matches_nan);

Tensor vector_norm(const Tensor& x, double order, const std::optional<Dims>& dim, bool keep,
                   std::optional<DType> wanted = std::nullopt);
Tensor logsumexp(const Tensor& x, const std::optional<Dims>& dim, bool keep);
// For each of `values`, how many elements of its row of `sorted` are less, or with `right`, not greater. A vector
// serves for all rows.
Tensor search_sorted(const Tensor& sorted, const Tensor& values, bool right);

}  // namespace rl
