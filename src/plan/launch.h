#pragma once

#include "kernels/kernel.h"
#include "plan/fusion.h"

namespace rl {

// A kernel with its arguments, apart from those that differ from run to run.
struct Launch {
  // Adds to an argument the address of the buffer of `node`, or the bits of that Scalar.
  struct Patch {
    int argument;
    NodeId node;
  };

  Kernel kernel;
  std::vector<int64_t> arguments;
  std::vector<Patch> patches;
  // Pairs of buffers: each element of the first is read only where the same element of the second is written.
  std::vector<std::pair<NodeId, NodeId>> overwritable;
  double cycles = 0;  // roughly
  int64_t tasks = 1;
  int threads = 1;
};

// Orders and merges the group's axes, picks the one for the vectors, and cuts the work into tasks.
Launch make_launch(const Graph& graph, const std::vector<Home>& homes, const Group& group, Target target, int threads);

}  // namespace rl
