#pragma once

#include "backends/cpu/kernels/kernel.h"
#include "nest/nest.h"

namespace rl {

// A kernel's arguments, and its terms at one point. Both loop nests and tiles compute through it.
class ExpressionEmitter {
 public:
  // A place in the domain, at which a vector starts.
  struct Point {
    std::vector<Reg> addresses;  // of each access
    std::vector<Reg> offsets;
    Reg mask;
    std::vector<Reg> values;  // of the terms computed so far
    bool in_vectors;          // false outside the loop that the vectors run along
    int lanes;
    std::vector<Reg> running_totals = {};  // by term: the variable of each Scan
  };

  ExpressionEmitter(const Kernel& kernel, Nest& nest);

  Reg setting(Kernel::Setting which) const { return arguments_[which]; }
  Reg extent(int axis) const { return arguments_[Kernel::extent_argument(axis)]; }
  std::vector<Reg> extents(int first_axis, int end_axis) const;
  Reg address(int access) const { return arguments_[kernel_.address_argument(access)]; }
  Reg stride(int access, int axis) const { return arguments_[kernel_.stride_argument(access, axis)]; }

  Point origin() const;
  Point moved(Point point, int axis, Reg index) const;
  // The same place, with its offsets taken into its addresses. Before a loop, that leaves less to do inside.
  Point rebased(Point point) const;
  Reg lane_offsets(const Point& point, int access) const;
  // Computes the term, and those that it needs, unless the point has it. A reduction must be there already.
  Reg value(Point& point, int term) const;
  // Asks for `count` elements of the access, from the point on.
  void prefetch(const Point& point, int access, int count) const;
  // Asks for the rows that the point will gather, which no prefetcher of the processor can foresee.
  // That is `count` elements of each, or with none, as many as are worth it.
  void prefetch_gathered_rows(Point point, int count = 0) const;
  bool is_same_in_each_lane(int index) const;
  void store(Point& point, const Kernel::Store& store) const;
  // Computes all that the kernel stores, and only then stores it.
  void store_all(Point& point) const;

 private:
  Reg scan(const Point& point, const Kernel::Term& term, Reg elements, Reg total) const;
  bool goes_by_lanes(const Point& point, DType dtype) const;
  Reg load(const Point& point, const Kernel::Term& term, Reg extra) const;

  const Kernel& kernel_;
  Nest& nest_;
  int vector_axis_;
  std::vector<Reg> arguments_;
  std::vector<int64_t> element_sizes_;  // of each access
  std::vector<Reg> invariants_;         // the terms that are the same everywhere
};

}  // namespace rl
