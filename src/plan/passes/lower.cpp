// Rewrites each node into ones that kernels can run, and decides how its array lies in memory. The two go together,
// in one walk: the device lowers a convolution by the layout of its input, and thereby sets that of its result, which
// the rules in plan/layouts.h carry on to the next one.
//
// Afterwards every array is still row-major, and a better layout is a permuted array under a View. Each output has
// memory of its own, and an Update is the last to read its base, so that it can work in place.
#include "plan/layouts.h"
#include "plan/passes/passes.h"

namespace rl {
namespace {

bool forbids_winograd(const Node& node) {
  return node.prim == Prim::Input && (node.input().constant_id & kForbidsWinograd) != 0;
}

class Lowering {
 public:
  Lowering(Draft& draft, const Scheduler& device, ConstantTester tester)
      : draft_(draft),
        graph_(draft.graph),
        device_(device),
        builder_(device.costs(), std::move(tester), std::ranges::none_of(graph_.nodes, forbids_winograd)),
        rebuilder_(draft, builder_),
        last_use_(graph_.size()),
        products_(graph_.size()),
        output_index_(graph_.size(), -1) {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      for (const NodeId operand : graph_[id].operands) last_use_[graph_.base_of(operand)] = id;
      if (graph_[id].prim == Prim::MatMul) ++products_[graph_[id].operands[1]];
    }
    for (size_t i = 0; i < graph_.outputs.size(); ++i) output_index_[graph_.outputs[i]] = static_cast<int>(i);
  }

  void run() {
    Graph& made = builder_.graph;
    made.outputs.resize(graph_.outputs.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const NodeId first_new = made.size();
      const NodeId result = lower_node(id);
      if (output_index_[id] >= 0) {
        const bool owns_memory =
            result >= first_new && made[result].prim != Prim::View && kind_of(made[result].prim) != PrimKind::Leaf;
        made.outputs[output_index_[id]] =
            owns_memory && !builder_.is_constant(result) ? result : builder_.private_copy(result);
      }
      rebuilder_.replace(id, result);
    }
    draft_.constant = builder_.constants();
    rebuilder_.finish();
  }

 private:
  NodeId lower_node(NodeId id) {
    Node node = rebuilder_.with_new_operands(id);
    if (node.prim == Prim::View) return builder_.view(node.operands[0], node.shape, node.map());
    if (node.prim == Prim::Update) return lower_update(id, std::move(node));
    if (node.prim == Prim::Cast && is_constant_broadcast(node.operands[0])) {
      const Node view = builder_[node.operands[0]];
      return builder_.view(builder_.cast(view.operands[0], node.dtype), view.shape, view.map());
    }
    if (node.operands.empty() || is_for_folding(node) || node.prim == Prim::Scan) return builder_.add(std::move(node));
    if (is_reduction(node.prim)) {
      const NodeId own = device_.lower_reduction(builder_, node.prim, node.operands[0], node.shape.size());
      if (own != kNoNode) return own;
      return builder_.reduction(node.prim, node.operands[0], node.shape.size(), /*is_product=*/false);
    }
    if (is_elementwise(node.prim) || node.prim == Prim::Pad || node.prim == Prim::Concat) {
      return add_in_operands_layout(builder_, std::move(node));
    }
    switch (node.prim) {
      case Prim::MatMul:
      case Prim::Conv:
      case Prim::VendorCall: return device_.lower_product(builder_, node, products_[graph_[id].operands[1]]);
      case Prim::Gather:
        return add_gather(builder_, std::move(node), [&](NodeId array) { return is_never_written(array); });
      case Prim::Scatter: return lower_update(id, std::move(node));
      case Prim::Attention:
        for (NodeId& operand : node.operands) operand = builder_.with_dense_rows(operand);
        break;
      default:
        for (NodeId& operand : node.operands) operand = builder_.dense(operand);
    }
    return builder_.add(std::move(node));
  }

  bool is_constant_broadcast(NodeId id) {
    return builder_[id].count() > builder_[builder_.graph.base_of(id)].count() && builder_.is_constant(id);
  }

  bool is_never_written(NodeId array) const {
    const Node& node = builder_[array];
    if (!node.is_varying_input()) return !is_update(node.prim);
    return std::ranges::none_of(graph_.writes, [&](NodeId write) {
      return graph_[graph_.start_of_chain(write)].input().slot == node.input().slot;
    });
  }

  // A function of constants stays as it was recorded, since the plain evaluator will compute it.
  bool is_for_folding(const Node& node) {
    const auto is_constant = [&](NodeId operand) { return builder_.is_constant(operand); };
    const auto is_known = [&](NodeId operand) {
      return is_constant(operand) || builder_[operand].prim == Prim::Literal;
    };
    return node.prim != Prim::VendorCall && !gathers_rows(node, builder_.costs) &&
           std::ranges::any_of(node.operands, is_constant) && std::ranges::all_of(node.operands, is_known);
  }

  // An Update or a Scatter works in place, so its base must be its own.
  NodeId lower_update(NodeId id, Node node) {
    const NodeIds& operands = graph_[id].operands;
    const NodeId base = operands[0];
    const auto reads_base = [&](NodeId operand) { return graph_.base_of(operand) == base; };
    const bool is_last_reader = last_use_[base] == id && output_index_[base] < 0 &&
                                std::none_of(operands.begin() + 1, operands.end(), reads_base);
    const bool goes_on = is_update(graph_[base].prim) && is_last_reader && !builder_.is_constant(node.operands[0]);
    if (graph_[base].prim != Prim::Input && !goes_on) node.operands[0] = builder_.private_copy(node.operands[0]);
    return builder_.add_unshared(std::move(node));
  }

  Draft& draft_;
  const Graph& graph_;
  const Scheduler& device_;
  PlanBuilder builder_;
  Rebuilder rebuilder_;
  std::vector<NodeId> last_use_;
  std::vector<int64_t> products_;  // how many take the node as their right operand
  std::vector<int> output_index_;
};

}  // namespace

bool lower(Draft& draft, PassContext& context) {
  Lowering(draft, context.device, [&](const Graph& graph, NodeId constant, DataTest test) {
    context.verdicts.push_back(context.folder.judge(graph, constant, test, context.job, context.backend));
    return *(*context.verdicts.back())->data() != std::byte{0};
  }).run();
  return true;
}

}  // namespace rl
