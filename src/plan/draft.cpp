#include "plan/draft.h"

#include <numeric>

namespace rl {

Draft::Draft(const Graph& recorded) : graph(recorded), origins(recorded.nodes.size()) {
  std::iota(origins.begin(), origins.end(), 0);
}

void Draft::remove_dead_nodes() {
  const std::vector<NodeId> former = graph.remove_dead_nodes();
  for (size_t id = 0; id < former.size(); ++id) {
    origins[id] = origins[former[id]];
    if (!constant.empty()) constant[id] = constant[former[id]];
  }
  origins.resize(former.size());
  if (!constant.empty()) constant.resize(former.size());
}

bool gathers_rows(const Node& node, const PlanCosts& costs) {
  return node.prim == Prim::Gather && !node.shape.empty() && node.map().strides.back() == 1 &&
         node.shape.back() >= costs.long_gathered_row;
}

namespace {

// How many elements it is made from, if it only repeats or converts those.
int64_t distinct_count(const Graph& graph, NodeId id) {
  for (id = graph.base_of(id); graph[id].prim == Prim::Cast;) id = graph.base_of(graph[id].operands[0]);
  return graph[id].count();
}

// A broadcast is better redone than kept, unless it is a step in decoding a weight: it takes the codes out of packed
// integers, or it repeats a scale for its group. Lowering moves a Cast before its broadcast.
bool grows(const Graph& graph, const Node& node, int64_t largest_operand) {
  constexpr int64_t kMostCodesInInteger = 8;
  if (!is_elementwise(node.prim) || node.prim == Prim::Cast) return false;
  const Node& first = graph[node.operands[0]];
  const size_t outermost = std::ranges::find_if(node.shape, [](int64_t size) { return size > 1; }) - node.shape.begin();
  const bool repeats_inside = node.prim == Prim::Copy && first.prim == Prim::View && outermost < node.shape.size() &&
                              first.map().strides[outermost] != 0;
  return node.count() > largest_operand * (node.prim == Prim::Shr ? kMostCodesInInteger
                                           : repeats_inside       ? Coding::kLongestSpan
                                                                  : 1);
}

}  // namespace

void find_constants(const Graph& graph, NodeId last, const PlanCosts& costs, std::vector<bool>& constant) {
  while (std::ssize(constant) <= last) {
    const Node& node = graph.nodes[constant.size()];
    bool any = node.is_constant_input();
    bool all = node.prim != Prim::Update && node.prim != Prim::Contract && node.prim != Prim::VendorCall;
    int64_t largest = 0;
    for (const NodeId operand : node.operands) {
      any |= constant[operand];
      all &= constant[operand] || graph[operand].prim == Prim::Literal;
      if (constant[operand]) largest = std::max(largest, distinct_count(graph, operand));
    }
    constant.push_back(any && all && !grows(graph, node, largest) && !gathers_rows(node, costs));
  }
}

std::vector<NodeId> only_users(const Graph& graph) {
  std::vector<NodeId> users(graph.size(), kNoNode);
  std::vector<int> uses(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId operand : graph[id].operands) users[operand] = ++uses[operand] == 1 ? id : kNoNode;
  }
  for (const NodeId id : graph.outputs) users[id] = kNoNode;
  return users;
}

Rebuilder::Rebuilder(Draft& draft, GraphBuilder& builder)
    : draft_(draft), builder_(builder), replacements_(draft.graph.nodes.size(), kNoNode) {
  builder.graph.nodes.reserve(2 * replacements_.size());
}

Node Rebuilder::with_new_operands(NodeId old) const {
  Node node = draft_.graph[old];
  for (NodeId& operand : node.operands) operand = replacements_[operand];
  return node;
}

void Rebuilder::replace(NodeId old, NodeId made) {
  replacements_[old] = made;
  origins_.resize(builder_.graph.nodes.size(), draft_.origins[old]);
}

NodeId Rebuilder::keep(NodeId old) {
  if (replacements_[old] != kNoNode) return replacements_[old];
  Node node = with_new_operands(old);
  // Its base may have become a View.
  replace(old, node.prim == Prim::View ? builder_.view(node.operands[0], node.shape, node.map())
                                       : builder_.add_unshared(std::move(node)));
  return replacements_[old];
}

void Rebuilder::finish() {
  Graph& graph = builder_.graph;
  if (graph.outputs.empty()) {
    for (const NodeId id : draft_.graph.outputs) graph.outputs.push_back(replacements_[id]);
  }
  for (const NodeId id : draft_.graph.writes) graph.writes.push_back(replacements_[id]);
  graph.spare_slots = draft_.graph.spare_slots;
  draft_.graph = std::move(graph);
  draft_.origins = std::move(origins_);
  draft_.remove_dead_nodes();
}

}  // namespace rl
