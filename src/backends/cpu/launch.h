#pragma once

#include "backends/cpu/pipeline.h"
#include "backends/cpu/schedule.h"
#include "plan/sources.h"

namespace rl {

// A kernel with its arguments. It holds no address: the plan fills those in.
struct Launch : LaunchOperands {
  Kernel kernel;
  std::shared_ptr<Pipeline> pipeline;  // in place of the kernel
  RecycledVector<int64_t> arguments;
  double cycles = 0;  // roughly
  int64_t tasks = 1;
  int64_t most_pieces = INT64_MAX;  // of all the threads' shares
  int threads = 1;
};

// Whether the batches of a contraction are windows on one right operand, so large that only a panel of it stays in the
// cache from one to the next.
bool goes_by_panels(const Graph& graph, const Schedule& schedule, const CostModel& costs);
// On one thread, roughly.
double cycles_of(const Graph& graph, const Schedule& schedule, const Target& target);
// Picks the tiles, and cuts the work into tasks. It takes the general variant of a kernel if only that is in stock.
Launch make_launch(const Graph& graph, const Schedule& schedule, const Target& target, int threads);

}  // namespace rl
