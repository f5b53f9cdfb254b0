#pragma once

#include "autograd/tape.h"

namespace rl {

// A part of a history that the host's autograd sees as one node. Each edge reads the whole of its point (see point_of).
struct Region {
  std::vector<Edge> inputs;
  std::vector<Edge> outputs;
};

struct SplitOptions {
  // True for the points, other than leaves, at which to stop walking back through the history.
  std::function<bool(const AutogradNode&)> is_end;
  // Set in mid-call: the program may still read the tensors that it holds, so each of them becomes an output.
  bool cuts_held_values = false;
  // One region is enough if nobody will look at the gradients between the results.
  bool makes_one_region = false;
};

// Splits the history of the results, each of which must have a point of its own (make_point). The regions are in
// topological order: each input is a leaf, an end, or an output of an earlier region.
std::vector<Region> split_history(std::span<const Edge> results, const SplitOptions& options);

}  // namespace rl
