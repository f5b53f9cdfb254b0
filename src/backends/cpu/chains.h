#pragma once

#include "backends/cpu/launch.h"

namespace rl {

// A launch, and the groups that it runs. That of a library step is left empty.
struct Chain {
  std::vector<int> groups;
  Launch launch;
};

// Joins groups into pipelines where one hands a large array to the next, and makes the launches.
std::vector<Chain> make_chains(const Graph& graph, const Fusion& fusion, const Target& target, int threads);

}  // namespace rl
