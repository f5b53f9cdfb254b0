#pragma once

#include <vector>

#include "graph/graph.h"
#include "plan/plan_costs.h"

namespace rl {

// A recorded graph on its way through the passes.
struct Draft {
  explicit Draft(const Graph& recorded);

  void remove_dead_nodes();

  Graph graph;
  std::vector<NodeId> origins;  // the recorded node that each node came from
  // Whether each node depends on constant Inputs and Literals alone. It is known once the graph is lowered.
  std::vector<bool> constant;
  std::vector<NodeId> fixed_scalars;  // recorded Scalars that became Literals
};

// Extends `constant`, which says whether each node is worth computing once and keeping, up to the node `last`.
void find_constants(const Graph& graph, NodeId last, const PlanCosts& costs, std::vector<bool>& constant);
// For each node, the one that uses it. kNoNode for an output, or one with several uses.
std::vector<NodeId> only_users(const Graph& graph);
// Whether it is a Gather of long, contiguous rows.
bool gathers_rows(const Node& node, const PlanCosts& costs);

// For a pass that makes a new graph, in `builder`, from the draft's:
//
//   for each id:  rebuilder.replace(id, builder.add(rebuilder.with_new_operands(id)));
//   rebuilder.finish();
class Rebuilder {
 public:
  Rebuilder(Draft& draft, GraphBuilder& builder);

  // What stands for a node of the old graph, or kNoNode if it has not been replaced yet.
  NodeId operator[](NodeId old) const { return replacements_[old]; }
  Node with_new_operands(NodeId old) const;
  // The nodes that were added since the last call get the origin of the old one.
  void replace(NodeId old, NodeId made);
  // Carries a node over as it is, unless it has been replaced already.
  NodeId keep(NodeId old);
  // Puts the new graph in the draft. Unless the pass has set its outputs, they are the replacements of the old ones.
  void finish();

 private:
  Draft& draft_;
  GraphBuilder& builder_;
  std::vector<NodeId> replacements_;
  std::vector<NodeId> origins_;
};

}  // namespace rl
