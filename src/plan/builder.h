#pragma once

#include <functional>

#include "plan/draft.h"

namespace rl {

// A question about the elements of a constant, which lie in row-major order.
using DataTest = bool (*)(const std::byte* data, const Dims& shape);
// Computes a constant node, and puts the question.
using ConstantTester = std::function<bool(const Graph&, NodeId, DataTest)>;

// A builder that knows which of its nodes are constant, and how they lie in memory.
class PlanBuilder : public GraphBuilder {
 public:
  PlanBuilder(const PlanCosts& costs, ConstantTester tester, bool allows_winograd)
      : costs(costs), allows_winograd(allows_winograd), tester_(std::move(tester)) {}

  bool is_constant(NodeId id);
  // The same for every node.
  const std::vector<bool>& constants();
  bool constant_passes(NodeId id, DataTest test) const { return tester_(graph, id, test); }
  // Has a function of constants computed once and kept, whatever it broadcasts on the way.
  NodeId kept(NodeId id);
  // A copy that is made on every run, and that nothing else shares.
  NodeId private_copy(NodeId source);
  // The node, in row-major memory of its own.
  NodeId dense(NodeId id);
  // The node, or a copy if it is a fill or an Iota.
  NodeId in_memory(NodeId id);
  // The node in memory, with its elements adjoining along the last axis. What repeats along another is not copied.
  NodeId with_dense_rows(NodeId id);
  // The same array, with its axes lying in memory in `order`.
  NodeId laid_out(NodeId id, const Dims& order);
  NodeId broadcast(NodeId id, const Dims& shape);
  // An elementwise primitive of the node and a number, in the node's dtype.
  NodeId with_literal(Prim prim, NodeId id, int64_t number);
  // Whether neighbours along the axis are neighbours in memory.
  bool adjoins(NodeId id, size_t axis) const {
    return graph[id].shape[axis] > 1 && graph.map_of(id).strides[axis] == 1;
  }
  // Reduces in the order of memory, accurately, and in a way that threads can share.
  NodeId reduction(Prim prim, NodeId source, size_t kept_axes, bool is_product = true);

  const PlanCosts& costs;
  // False if a weight was frozen with optimize_numerics=False.
  bool allows_winograd;

 private:
  ConstantTester tester_;
  std::vector<bool> constant_;
};

inline Dims joined(Dims first, const Dims& second) {
  first.append(second);
  return first;
}

}  // namespace rl
