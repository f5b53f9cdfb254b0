#include "base/shape.h"

#include "base/error.h"

namespace rl {

int64_t check_shape(const Dims& sizes) {
  if (sizes.size() > kMaxRank) fail("a tensor has at most {} dimensions, not {}", kMaxRank, sizes.size());
  int64_t bound = 1;
  for (const int64_t size : sizes) {
    if (size < 0) fail("shape {} has a negative dimension", sizes);
    if (__builtin_mul_overflow(bound, std::max<int64_t>(size, 1), &bound) || bound > kMaxElements) {
      fail("shape {} has too many elements", sizes);
    }
  }
  return product(sizes);
}

Dims contiguous_strides(const Dims& sizes) {
  Dims strides(sizes.size());
  int64_t stride = 1;
  for (size_t axis = sizes.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(sizes[axis], 1);
  }
  return strides;
}

Dims broadcast_shapes(const Dims& a, const Dims& b) {
  const Dims& shorter = a.size() < b.size() ? a : b;
  Dims result = a.size() < b.size() ? b : a;
  const size_t lead = result.size() - shorter.size();
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& size = result[lead + i];
    if (size == 1) {
      size = shorter[i];
    } else if (shorter[i] != 1 && shorter[i] != size) {
      fail("shapes {} and {} do not broadcast: their sizes must match at dimension {}", a, b, lead + i);
    }
  }
  return result;
}

Dims all_axes(size_t count) {
  Dims axes(count);
  for (size_t i = 0; i < count; ++i) axes[i] = static_cast<int64_t>(i);
  return axes;
}

Dims permuted(const Dims& dims, const Dims& order) {
  Dims result(order.size());
  for (size_t i = 0; i < order.size(); ++i) result[i] = dims[order[i]];
  return result;
}

Dims inverse_permutation(const Dims& order) {
  Dims inverse(order.size());
  for (size_t i = 0; i < order.size(); ++i) inverse[order[i]] = static_cast<int64_t>(i);
  return inverse;
}

int64_t wrap_axis(int64_t axis, int64_t rank) {
  rank = std::max<int64_t>(rank, 1);
  if (axis < -rank || axis >= rank) {
    fail_as(kIndexError, "dimension {} is out of range: expected {} to {}", axis, -rank, rank - 1);
  }
  return axis < 0 ? axis + rank : axis;
}

std::string to_text(const Dims& dims) {
  std::vector<std::string> parts;
  for (const int64_t dim : dims) parts.push_back(std::to_string(dim));
  return "[" + join(parts) + "]";
}

}  // namespace rl
