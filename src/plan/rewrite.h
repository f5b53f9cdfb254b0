#pragma once

#include <vector>

#include "plan/backend.h"
#include "plan/builder.h"

namespace rl {

// A recorded graph, turned into what kernels can run. Every array is still row-major: a better layout is a permuted
// array under a View. Its leaves refer to the recorded graph, whose next instance will differ in just those values:
//
//   an Input that is not constant   has the id of the recorded Input as a fourth param, and no value
//   a Scalar                        has the id of the recorded Scalar as its param, and no value
//
// Only an Update reads the base of an Update last, and no output is one.
struct Rewritten {
  Graph graph;
  std::vector<NodeId> origins;        // the recorded node that each node came from
  std::vector<bool> constant;         // depends on constant Inputs and Literals alone
  std::vector<NodeId> fixed_scalars;  // recorded Scalars that became Literals
};

// With `fix_scalars`, a scalar that meets only constants counts as one, so that they fold together.
Rewritten rewrite(const Graph& recorded, const Scheduler& device, bool fix_scalars, ConstantTester tester);

// A NaN is never an argument, so that a kernel need not look for one in the bound of a relu or a clamp.
bool is_nan_scalar(const Node& node);

inline NodeId recorded_leaf(const Node& leaf) { return static_cast<NodeId>(leaf.params.back()); }

}  // namespace rl
