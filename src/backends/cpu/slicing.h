#pragma once

#include <optional>
#include <span>

#include "backends/cpu/launch.h"

namespace rl {

// A way to run a chain of schedules piece by piece. Each but the last stores one array, which only the next one reads.
// The first may store the inside of a Pad, whose edges the pipeline then fills.
struct Slicing {
  // Every schedule has an axis that can be cut into `count` parts, each of which needs only the same part of the one
  // before.
  struct Cut {
    int64_t count;
    Dims axes;
  };

  std::vector<Cut> cuts;
  int64_t parts;  // of the last cut, in one piece
  double gain;    // in cycles
};

std::optional<Slicing> best_slicing(const Graph& graph, std::span<const Schedule* const> chain, const Target& target,
                                    int threads);
Launch make_pipeline(const Graph& graph, std::span<const Schedule* const> chain, const Slicing& slicing,
                     const Target& target, int threads);

}  // namespace rl
