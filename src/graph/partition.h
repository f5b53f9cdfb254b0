#pragma once

#include <span>

#include "graph/tensor.h"

// Gives each device its part of a pending graph. In `step += 1; weight -= rate / step`, with the count on the CPU and
// the weight on a GPU, the CPU's part adds one and stores the count. The GPU's part reads the old count from the CPU's
// memory, and adds one again itself. So neither waits for the other.
namespace rl {

struct DevicePart {
  Device device;
  Graph graph;
  std::vector<NodeId> former = {};     // the id that each node has in the whole
  std::vector<Storage*> results = {};  // one for each output
};

// `results` go with the graph's outputs. The CPU's part comes last, since it may overwrite what the others read.
std::vector<DevicePart> partition(const Graph& graph, std::span<Storage* const> slots,
                                  std::span<Storage* const> results);

}  // namespace rl
