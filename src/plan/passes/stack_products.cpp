// Joins many small products of inputs with one matrix, as the steps of a recurrent layer have, into one product:
//
//   x[0] @ w, x[1] @ w, ...     become     slices of cat([x[0], x[1], ...]) @ w
//
// Only inputs are stacked, since they are all there when the first product runs. A bias that each product gets is added
// to the one.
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

// The sum of each product with one row of an input, if they all have such a sum with the same row. Otherwise nothing.
std::vector<NodeId> find_biased(const Graph& graph, const std::vector<NodeId>& products,
                                const std::vector<NodeId>& only_user) {
  std::vector<NodeId> sums;
  for (const NodeId product : products) {
    const NodeId sum = only_user[product];
    if (sum == kNoNode || graph[sum].prim != Prim::Add || graph[sum].operands[0] != product) return {};
    const NodeId bias = graph[sum].operands[1];
    if (graph[graph.base_of(bias)].prim != Prim::Input || graph.map_of(bias).strides[0] != 0) return {};
    if (!sums.empty() && bias != graph[sums[0]].operands[1]) return {};
    sums.push_back(sum);
  }
  return sums;
}

void stack(const Graph& graph, const std::vector<NodeId>& products, const std::vector<NodeId>& sums,
           GraphBuilder& builder, Rebuilder& rebuilder) {
  NodeIds lefts;
  for (const NodeId product : products) {
    const NodeId left = graph[product].operands[0];
    rebuilder.keep(graph.base_of(left));
    lefts.push_back(rebuilder.keep(left));
  }
  Node whole = rebuilder.with_new_operands(products[0]);
  whole.operands[0] = builder.concat(lefts, 0);
  whole.shape[0] = builder[whole.operands[0]].shape[0];
  const auto hand_out = [&](NodeId results, const std::vector<NodeId>& parts) {
    int64_t offset = 0;
    for (const NodeId part : parts) {
      rebuilder.replace(part,
                        builder.view(results, graph[part].shape, {contiguous_strides(graph[part].shape), offset}));
      offset += graph[part].count();
    }
  };
  if (sums.empty()) return hand_out(builder.add(whole), products);
  const NodeId row = graph[sums[0]].operands[1];
  const NodeId bias = builder.view(rebuilder.keep(graph.base_of(row)), whole.shape, graph.map_of(row));
  const NodeId results = builder.add(whole);
  hand_out(results, products);
  hand_out(builder.add({Prim::Add, whole.dtype, whole.shape, {results, bias}}), sums);
}

}  // namespace

bool stack_products(Draft& draft, PassContext& context) {
  const Graph& graph = draft.graph;
  const std::map<NodeId, std::vector<NodeId>> stacks = find_stacks(graph, context.device.costs());
  if (stacks.empty()) return false;
  const std::vector<NodeId> only_user = only_users(graph);
  GraphBuilder builder;
  Rebuilder rebuilder(draft, builder);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto found = graph[id].prim == Prim::MatMul ? stacks.find(graph[id].operands[1]) : stacks.end();
    if (found != stacks.end() && found->second[0] == id) {
      stack(graph, found->second, find_biased(graph, found->second, only_user), builder, rebuilder);
    }
    rebuilder.keep(id);
  }
  rebuilder.finish();
  return true;
}

}  // namespace rl
