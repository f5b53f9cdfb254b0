// Makes the graph stand for every graph that differs from it only in its scalars and in where its inputs start. Those
// leaves lose their values, and name the recorded node from which each run of the plan reads them:
//
//   %3 = Input() slot=0 first=640     becomes     %3 = Input() slot=0 argument=%3
//   %4 = Scalar() bits=0x40000000                 %4 = Scalar() argument=%4
//
// It also gives all reads of a whole slot one base, so that what is made from them can be shared.
#include <cmath>
#include <map>

#include "plan/passes/passes.h"

namespace rl {

bool is_nan_fill(const Node& node) {
  return node.is_fill() && is_floating(node.dtype) && std::isnan(node.fill_value().to_double());
}

bool bind_arguments(Draft& draft, PassContext& context) {
  const Graph& recorded = context.job.graph;
  std::map<size_t, NodeId> first_whole_reads;  // by slot
  const auto shared_base = [&](NodeId id) {
    const Node& node = recorded[id];
    if (!node.is_varying_input() || !node.input().is_whole) return id;
    return first_whole_reads.try_emplace(node.input().slot, id).first->second;
  };
  for (NodeId id = 0; id < draft.graph.size(); ++id) {
    Node& node = draft.graph.nodes[id];
    if (is_nan_fill(node)) {
      node.prim = Prim::Literal;
    } else if (node.prim == Prim::Scalar) {
      node.attributes = Fill{.argument = id};
    } else if (node.prim == Prim::View) {
      node.operands[0] = shared_base(node.operands[0]);
    } else if (node.is_varying_input()) {
      // A flat Input stays, since an Update may need it as its base.
      if (const NodeId base = shared_base(id); base != id && node.shape.size() != 1) {
        node = {Prim::View, node.dtype, node.shape, {base}, IndexMap{contiguous_strides(node.shape)}};
      } else {
        node.attributes = InputRange{.slot = node.input().slot, .is_whole = node.input().is_whole, .argument = id};
      }
    }
  }
  return true;
}

}  // namespace rl
