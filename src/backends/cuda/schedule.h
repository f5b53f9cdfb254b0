#pragma once

#include "backends/cuda/cost_model.h"
#include "backends/cuda/kernel.h"
#include "plan/sources.h"

namespace rl::cuda {

// A kernel with its arguments. It holds no address: the plan fills those in.
struct Launch : LaunchOperands {
  struct Alignment {
    int argument;
    int64_t bytes;
  };

  Kernel kernel = {};
  std::vector<int64_t> arguments = {};
  int64_t blocks = 0;
  std::vector<Alignment> alignments = {};  // that its vectors need
};

// Orders and merges the group's axes, and shares them out among threads.
Launch make_launch(const Graph& graph, const std::vector<Home>& homes, const Group& group, const CostModel& costs,
                   bool is_deterministic);

}  // namespace rl::cuda
