#pragma once

#include <deque>
#include <list>

#include "backends/cuda/step.h"
#include "graph/executor.h"

namespace rl::cuda {

// The CUDA graphs of one plan, by which all its steps are one launch from the host. A graph has its addresses and
// scalars built in. In a loop those come back, since allocators reuse their blocks, and each set that does gets
// a graph of its own. For any other, the nodes whose arguments differ are updated.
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

  std::list<Instance>::iterator nearest(std::span<const Step> steps, std::span<const int64_t> arguments,
                                        const Queue& queue);
  bool is_worth_building(size_t step_count, std::span<const int64_t> arguments, bool has_alternative);
  Instance build(std::span<Step> steps, std::span<const int64_t> arguments);
  void update(Instance& instance, std::span<Step> steps, std::span<const int64_t> arguments);
  Owned capture(Step& step, std::span<const int64_t> arguments);

  Context& context_;
  std::list<Instance> instances_;  // most recently used first
  std::deque<Digest> recent_;      // of the arguments that no graph has had
  // Building takes as long as many launches, so it waits for this many misses, and longer each time.
  int64_t patience_ = 1;
  int64_t misses_ = 0;
};

}  // namespace rl::cuda
