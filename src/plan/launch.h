#pragma once

#include "plan/pipeline.h"
#include "plan/sweep.h"

namespace rl {

// A kernel with its arguments, apart from those that differ from run to run.
struct Launch {
  // Adds to an argument the address of the buffer of `node`, or the bits of that Scalar.
  struct Patch {
    int argument;
    NodeId node;
  };

  Kernel kernel;
  std::shared_ptr<Pipeline> pipeline;  // in place of the kernel
  std::vector<int64_t> arguments;
  std::vector<Patch> patches;
  // Pairs of buffers: each element of the first is read only where the same element of the second is written.
  std::vector<std::pair<NodeId, NodeId>> overwritable;
  double cycles = 0;  // roughly
  int64_t tasks = 1;
  int threads = 1;
};

// Whether the batches of a contraction are windows on one right operand, so large that only a panel of it stays in the
// cache from one to the next.
bool goes_by_panels(const Graph& graph, const Sweep& sweep);
// On one thread, roughly.
double cycles_of(const Graph& graph, const Sweep& sweep, Target target);
// Picks the tiles, and cuts the work into tasks.
Launch make_launch(const Graph& graph, const Sweep& sweep, Target target, int threads);

}  // namespace rl
