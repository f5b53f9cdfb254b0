#include "graph/index_map.h"

#include <cstdlib>

namespace rl {
namespace {

// A run of axes that `inner` walks evenly, so that it acts as one digit of a flat position.
struct Digit {
  int64_t size;
  int64_t weight;  // in the flat position
  int64_t stride;  // in `inner`
};

// Least significant first.
SmallVector<Digit, 6> digits_of(const Dims& shape, const Dims& strides) {
  SmallVector<Digit, 6> digits;
  int64_t weight = 1;
  for (size_t axis = shape.size(); axis-- > 0; weight *= shape[axis]) {
    if (shape[axis] == 1) continue;
    if (!digits.empty() && digits.back().stride * digits.back().size == strides[axis]) {
      digits.back().size *= shape[axis];
    } else {
      digits.push_back({shape[axis], weight, strides[axis]});
    }
  }
  return digits;
}

}  // namespace

std::pair<int64_t, int64_t> reach_of(const Dims& shape, const IndexMap& map) {
  int64_t low = map.offset;
  int64_t high = map.offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    (map.strides[axis] < 0 ? low : high) += (shape[axis] - 1) * map.strides[axis];
  }
  return {low, high};
}

bool is_row_major(const Dims& shape, const Dims& strides) {
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0; expected *= shape[axis]) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
  }
  return true;
}

bool is_dense(const Dims& shape, const Dims& strides) {
  if (is_row_major(shape, strides)) return true;
  const Dims order = axes_by_stride(shape, strides);
  return is_row_major(permuted(shape, order), permuted(strides, order));
}

Dims axes_by_stride(const Dims& shape, const Dims& strides) {
  Dims order = all_axes(shape.size());
  Dims places;
  for (const int64_t axis : order) {
    if (shape[axis] != 1 && strides[axis] != 0) places.push_back(axis);
  }
  for (size_t i = 1; i < places.size(); ++i) {
    for (size_t j = i; j > 0 && std::abs(strides[order[places[j]]]) > std::abs(strides[order[places[j - 1]]]); --j) {
      std::swap(order[places[j]], order[places[j - 1]]);
    }
  }
  return order;
}

std::optional<int64_t> overlapping_axis(const Dims& shape, const Dims& strides) {
  const Dims order = axes_by_stride(shape, strides);
  int64_t reach = 0;
  int64_t inner = 0;
  for (size_t i = order.size(); i-- > 0;) {
    const int64_t axis = order[i];
    if (shape[axis] == 1) continue;
    if (strides[axis] == 0) return axis;
    if (strides[axis] <= reach) return shape[axis] < shape[inner] ? axis : inner;
    reach += (shape[axis] - 1) * strides[axis];
    inner = axis;
  }
  return std::nullopt;
}

Composition compose(const Dims& domain, const IndexMap& outer, const Dims& shape, const IndexMap& inner) {
  IndexMap result{Dims(domain.size()), inner.offset};
  for (const Digit& digit : digits_of(shape, inner.strides)) {
    // The maps compose if no point of the domain carries out of any digit.
    const int64_t start = outer.offset / digit.weight % digit.size;
    int64_t low = start;
    int64_t high = start;
    std::optional<Split> hint;
    result.offset += start * digit.stride;
    for (size_t axis = 0; axis < domain.size(); ++axis) {
      if (domain[axis] == 1) continue;
      const int64_t step = outer.strides[axis] / digit.weight % digit.size;
      if (step == 0) continue;
      (step < 0 ? low : high) += step * (domain[axis] - 1);
      result.strides[axis] += step * digit.stride;
      const int64_t period = digit.size / std::abs(step);
      if (digit.size % step == 0 && domain[axis] > period && domain[axis] % period == 0) hint = Split{axis, period};
    }
    if (low < 0 || high >= digit.size) return {std::nullopt, hint};
  }
  return {std::move(result), std::nullopt};
}

}  // namespace rl
