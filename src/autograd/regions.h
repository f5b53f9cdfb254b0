#pragma once

#include "autograd/tape.h"

namespace rl {

// A part of a history that one backward pass can take whole. Each edge reads all of its point (see point_of).
struct Region {
  std::vector<Edge> inputs;
  std::vector<Edge> outputs;
};

struct SplitOptions {
  // The points where the history ends, other than its leaves.
  std::function<bool(const AutogradNode&)> is_end;
  // Whether the program goes on, and so may yet read the values that it holds. Each then becomes an output.
  bool cuts_held_values = false;
  // One region is enough if nobody will look at the gradients between the results.
  bool makes_one_region = false;
};

// Splits the history behind some results, each of which has a point of its own. A region's inputs are ends, or outputs
// of the regions before it.
std::vector<Region> split_history(std::span<const Edge> results, const SplitOptions& options);

}  // namespace rl
