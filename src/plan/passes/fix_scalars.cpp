// Turns a scalar that meets only constants into a Literal, so that they fold together. In a frozen batch norm,
// `running_var + eps` is then computed once. The plan is right only while the scalar keeps its value: see
// Plan::misfits.
#include "plan/passes/passes.h"

namespace rl {

namespace {

// Whether any scalar meets a constant. That spares the rebuilding of most graphs.
bool has_scalar_to_fix(const Graph& graph, const PlanCosts& costs) {
  std::vector<bool> constant;
  find_constants(graph, graph.size() - 1, costs, constant);
  const auto is_constant = [&](NodeId id) -> bool { return constant[id]; };
  const auto is_scalar = [&](NodeId id) { return graph[id].prim == Prim::Scalar; };
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return std::ranges::any_of(node.operands, is_constant) && std::ranges::any_of(node.operands, is_scalar);
  });
}

}  // namespace

bool fix_scalars(Draft& draft, PassContext& context) {
  const PlanCosts& costs = context.device.costs();
  if (!has_scalar_to_fix(draft.graph, costs)) return false;
  std::vector<bool> varies(context.job.graph.size());
  for (const NodeId id : context.varying_scalars) varies[id] = true;
  GraphBuilder builder;
  Rebuilder rebuilder(draft, builder);
  std::vector<bool> constant;
  const auto is_constant = [&](NodeId id) -> bool { return constant[id]; };
  const auto may_fold = [&](NodeId id) {
    return constant[id] || (builder[id].prim == Prim::Scalar && !varies[builder[id].get<Fill>().argument]);
  };
  for (NodeId id = 0; id < draft.graph.size(); ++id) {
    find_constants(builder.graph, builder.graph.size() - 1, costs, constant);
    Node node = rebuilder.with_new_operands(id);
    if (node.prim != Prim::Update && node.prim != Prim::VendorCall && !gathers_rows(node, costs) &&
        std::ranges::any_of(node.operands, is_constant) && std::ranges::all_of(node.operands, may_fold)) {
      for (NodeId& operand : node.operands) {
        if (constant[operand]) continue;
        const NodeId scalar = builder[operand].get<Fill>().argument;
        Node literal = context.job.graph[scalar];
        literal.prim = Prim::Literal;
        operand = builder.add(std::move(literal));
        draft.fixed_scalars.push_back(scalar);
      }
    }
    rebuilder.replace(id, builder.add_unshared(std::move(node)));
  }
  if (draft.fixed_scalars.empty()) return false;
  rebuilder.finish();
  return true;
}

}  // namespace rl
