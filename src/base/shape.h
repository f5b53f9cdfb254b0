#pragma once

#include <cstdint>
#include <string>

#include "base/small_vector.h"

namespace rl {

// Sizes, strides or axes.
using Dims = SmallVector<int64_t, 5>;

inline constexpr size_t kMaxRank = 64;
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

inline int64_t product(const Dims& sizes) {
  int64_t count = 1;
  for (const int64_t size : sizes) count *= size;
  return count;
}

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

// Raises for a negative size, or a rank or element count beyond the limits. Returns the count.
int64_t check_shape(const Dims& sizes);
Dims contiguous_strides(const Dims& sizes);
Dims broadcast_shapes(const Dims& a, const Dims& b);

// 0, 1, ... count - 1.
Dims all_axes(size_t count);
// Element i of the result is dims[order[i]].
Dims permuted(const Dims& dims, const Dims& order);
Dims inverse_permutation(const Dims& order);
// Counts a negative axis from the end, and raises if it is out of range. Rank 0 takes 0 and -1, as in PyTorch.
int64_t wrap_axis(int64_t axis, int64_t rank);

std::string to_text(const Dims& dims);

}  // namespace rl
