#pragma once

#include <span>

#include "graph/tensor.h"

// How an ArgSort orders a row. Methods differ in where equal elements end up, so each operator takes the one that
// PyTorch takes. NaN counts as the largest.
namespace rl {

struct SortOrder {
  enum Method : uint8_t {
    Stable,
    Unstable,
    // These bring the right element to `place`, with none before it that should come later.
    Partition,
    SortedPartition,  // and sort those before it
    Heap,             // the same, for a few of many
    MedianOfThree,
  };

  static SortOrder of(const Node& node);
  int64_t packed() const;

  Method method;
  bool descending = false;
  int64_t place = 0;
};

// The indices of the elements along an axis, in their new order.
Tensor argsort(const Tensor& x, int64_t axis, SortOrder ordering);

// The same for one row in memory.
void order_row(SortOrder ordering, DType dtype, const std::byte* row, std::span<int64_t> order);

}  // namespace rl
