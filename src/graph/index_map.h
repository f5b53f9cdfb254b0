#pragma once

#include <optional>

#include "base/shape.h"

namespace rl {

// Sends each point of some shape to the flat position offset + sum(index * stride).
struct IndexMap {
  Dims strides;
  int64_t offset = 0;

  bool operator==(const IndexMap&) const = default;
};

// The lowest and highest positions that a non-empty shape reaches.
std::pair<int64_t, int64_t> reach_of(const Dims& shape, const IndexMap& map);
bool is_row_major(const Dims& shape, const Dims& strides);
// Whether the shape covers a run of positions, each exactly once, with its axes in some order.
bool is_dense(const Dims& shape, const Dims& strides);
// Of two axes that may reach the same position, the shorter. No stride is negative.
std::optional<int64_t> overlapping_axis(const Dims& shape, const Dims& strides);
// Axes by falling stride. Those with no say (size 1 or stride 0) keep their places.
Dims axes_by_stride(const Dims& shape, const Dims& strides);

// Cutting `axis` in two, with `inner` elements in the second part.
struct Split {
  size_t axis;
  int64_t inner;
};

struct Composition {
  std::optional<IndexMap> map;
  std::optional<Split> hint;  // where there is no map, a cut of the domain that brings one nearer
};

// `outer` sends `domain` to row-major positions in `shape`, and `inner` sends `shape` onward. Gives both in one map,
// if one exists: it does not where an axis of the domain runs across a gap in `inner`.
Composition compose(const Dims& domain, const IndexMap& outer, const Dims& shape, const IndexMap& inner);

// Calls visit(position) for each point of `shape`, in row-major order.
template <class Visit>
void for_each_position(const Dims& shape, const IndexMap& map, Visit visit) {
  const int64_t count = product(shape);
  const int64_t width = shape.empty() ? 1 : shape.back();
  const int64_t step = shape.empty() ? 0 : map.strides.back();
  Dims index(shape.size());
  int64_t row = map.offset;
  for (int64_t done = 0; done < count; done += width) {
    for (int64_t i = 0; i < width; ++i) visit(row + i * step);
    for (auto axis = static_cast<int64_t>(shape.size()) - 2; axis >= 0; --axis) {
      row += map.strides[axis];
      if (++index[axis] < shape[axis]) break;
      row -= map.strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
}

}  // namespace rl
