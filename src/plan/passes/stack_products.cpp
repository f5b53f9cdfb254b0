// Joins many small products of inputs with one matrix, as the steps of a recurrent layer have, into one product:
//
//   x[0] @ w, x[1] @ w, ...     become     slices of cat([x[0], x[1], ...]) @ w
//
// Only inputs are stacked, since they are all there when the first product runs.
#include <map>

#include "plan/passes/passes.h"

namespace rl {
namespace {

// The products to join, by their right operand.
std::map<NodeId, std::vector<NodeId>> find_stacks(const Graph& graph, const PlanCosts& costs) {
  std::map<NodeId, std::vector<NodeId>> stacks;
  std::vector<bool> constant;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].prim != Prim::MatMul) continue;
    const NodeId left = graph[id].operands[0];
    const Dims& shape = graph[left].shape;
    if (graph[graph.base_of(left)].prim != Prim::Input || shape.size() != 2 || shape[0] > costs.most_rows_to_stack) {
      continue;
    }
    find_constants(graph, id, costs, constant);
    if (!constant[id]) stacks[graph[id].operands[1]].push_back(id);
  }
  std::erase_if(stacks, [&](const auto& stack) { return stack.second.size() < costs.fewest_to_stack; });
  return stacks;
}

void stack(const Graph& graph, const std::vector<NodeId>& products, GraphBuilder& builder, Rebuilder& rebuilder) {
  NodeIds lefts;
  for (const NodeId product : products) {
    const NodeId left = graph[product].operands[0];
    rebuilder.keep(graph.base_of(left));
    lefts.push_back(rebuilder.keep(left));
  }
  Node whole = rebuilder.with_new_operands(products[0]);
  whole.operands[0] = builder.concat(lefts, 0);
  whole.shape[0] = builder[whole.operands[0]].shape[0];
  const NodeId results = builder.add(std::move(whole));
  int64_t offset = 0;
  for (const NodeId product : products) {
    const Node& part = graph[product];
    rebuilder.replace(product, builder.view(results, part.shape, {contiguous_strides(part.shape), offset}));
    offset += part.count();
  }
}

}  // namespace

bool stack_products(Draft& draft, PassContext& context) {
  const Graph& graph = draft.graph;
  const std::map<NodeId, std::vector<NodeId>> stacks = find_stacks(graph, context.device.costs());
  if (stacks.empty()) return false;
  GraphBuilder builder;
  Rebuilder rebuilder(draft, builder);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto found = graph[id].prim == Prim::MatMul ? stacks.find(graph[id].operands[1]) : stacks.end();
    if (found != stacks.end() && found->second[0] == id) stack(graph, found->second, builder, rebuilder);
    rebuilder.keep(id);
  }
  rebuilder.finish();
  return true;
}

}  // namespace rl
