#pragma once

#include "backends/cuda/kernel.h"
#include "nest/nest.h"

namespace rl::cuda {

// One value for each lane, or one for all.
using Lanes = std::vector<Reg>;

inline Reg lane_of(const Lanes& values, int lane) { return values[values.size() == 1 ? 0 : lane]; }

// A place in a kernel's domain, with the terms that have been computed there.
struct Point {
  std::vector<Reg> offsets;  // of each access, in elements
  std::vector<Lanes> values;
  int lanes = 1;
  Reg mask = {};  // if it is false, the thread only keeps its warp company, and touches no memory
  std::function<Reg(int term, Reg element)> scan = nullptr;
};

// Emits a kernel's arguments, and its loads, terms and stores at one point.
class PointEmitter {
 public:
  PointEmitter(const Kernel& kernel, Nest& nest) : kernel_(kernel), nest_(nest) {}

  DType index_type() const { return kernel_.loops.is_wide ? DType::Int64 : DType::Int32; }
  Reg argument(int index, DType dtype);
  // The arguments that the nest takes, in the order of its parameters.
  const std::vector<int>& used_arguments() const { return used_; }

  Point origin() const;
  // `position` counts through the axes from `first` up to `end`. Along the kernel's last axis it counts `lanes` at a
  // time.
  Point moved(Point point, int first, int end, Reg position, int lanes);
  // Computes the term, and those that it needs, unless the point has it. A reduction must be there already.
  const Lanes& values(Point& point, int term);
  // Starts all the loads that the terms need, at each of the points.
  void load_for(std::span<Point> points, std::vector<int> terms);
  // Computes all that these store, and only then stores it, since a kernel may write the elements that it reads.
  void store_all(Point& point, std::span<const Expression::Store> stores);

 private:
  Reg address(int access) { return argument(kernel_.address_argument(access), DType::Int64); }
  Reg quotient(Reg position, int axis);
  Reg offset_of(const Point& point, int access, int lane);
  int lanes_of(const Point& point, int access) const;
  Reg masked_load(const Point& point, DType dtype, int lanes, Reg start, Reg offset);
  Lanes load(const Point& point, const Term& term);
  Lanes gather(Point& point, const Term& term);
  Lanes compute(Point& point, int index);
  void store(const Point& point, const Expression::Store& store);
  void scatter(Point& point, const Expression::Store& store);
  void combine_atomically(Reg address, Reg offset, Reg value);

  const Kernel& kernel_;
  Nest& nest_;
  std::vector<int> used_;
};

}  // namespace rl::cuda
