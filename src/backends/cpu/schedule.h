#pragma once

#include "backends/cpu/kernels/kernel.h"
#include "plan/fusion.h"

namespace rl {

// A kernel, with the loops that it is to run and the memory that they walk. Its tiles are not chosen yet.
struct Schedule {
  // In the order of the kernel's axes.
  enum Role : uint8_t { kBatch, kOuter, kColumns, kInner };
  struct Axis {
    Role role;
    int64_t size;
    Dims strides;  // of each place
  };
  using Place = Expression::Place;  // of one of the kernel's accesses
  using ScalarArgument = Expression::ScalarArgument;

  int64_t count_of(Role role) const;
  // Of a product's right operand, in one batch.
  int64_t column_bytes() const;
  bool varies_along(int index, const Axis& axis) const;
  // Cycles for each element if the vectors ran along the axis, roughly.
  double vector_cost(const Axis& axis, const CostModel& costs) const;
  // Whether the strides tell all that the place reaches, and none leads backwards.
  bool walks_evenly(size_t place) const;

  Kernel kernel;
  RecycledVector<Axis> axes;
  RecycledVector<Place> places;
  RecycledVector<ScalarArgument> scalars;
  Dims insides;                  // of the kernel's margins
  const Node* anchor = nullptr;  // the Contract or the Winograd transform
};

// Orders and merges the group's axes, and picks the one for the vectors. A library step gets no places.
Schedule make_schedule(const Graph& graph, const std::vector<Home>& homes, const Group& group, const Target& target);

}  // namespace rl
