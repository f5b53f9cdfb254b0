#pragma once

#include <list>

#include "backends/cuda/step.h"
#include "graph/executor.h"

namespace rl::cuda {

// The CUDA graphs of one plan, by which all its steps are one launch from the host. A graph has its addresses and
// scalars built in. In a loop most of those come back, since allocators reuse their blocks, so the nodes whose
// arguments differ are updated before each launch.
class Graphs {
 public:
  explicit Graphs(Context& context) : context_(context) {}

  // False if launching the steps one by one is quicker, or all that can be done. Then nothing has been launched.
  bool launch(std::span<Step> steps, std::span<const int64_t> arguments, const Queue& queue);

 private:
  struct Instance {
    Owned graph;
    Owned executable;
    std::vector<Handle> nodes;  // one for each step
    std::vector<int64_t> arguments;
  };

  Instance build(std::span<Step> steps, std::span<const int64_t> arguments);
  void update(Instance& instance, std::span<Step> steps, std::span<const int64_t> arguments);
  Owned capture(Step& step, std::span<const int64_t> arguments);

  Context& context_;
  std::list<Instance> instances_;  // most recently used first
  // Building takes as long as many launches, so it waits for this many misses, and longer each time.
  int64_t patience_ = 1;
  int64_t misses_ = 0;
};

}  // namespace rl::cuda
