// Rewrites a recorded graph, node by node, into one that kernels can run. It chooses layouts, by moving a permutation
// from an operator's operands to its result, and lets the device lower products and convolutions:
//
//   relu(permute(conv))   becomes   permute(relu(conv))
//
// So the channels-last array that one convolution writes reaches the next one with no copy.
#include "plan/rewrite.h"

#include <cmath>
#include <map>

namespace rl {
namespace {

constexpr int64_t kFewRows = 32;
constexpr size_t kLeastStacked = 8;
constexpr int64_t kMostRepeats = 16;

bool forbids_winograd(const Node& node) {
  return node.prim == Prim::Input && (node.input_constant_id() & kForbidsWinograd) != 0;
}

class Rewriter {
 public:
  Rewriter(const Graph& recorded, const Scheduler& device, bool fix_scalars, ConstantTester tester)
      : recorded_(recorded),
        device_(device),
        builder_(std::move(tester), std::ranges::none_of(recorded.nodes, forbids_winograd)),
        fix_scalars_(fix_scalars),
        mapped_(recorded.size()),
        last_use_(recorded.size()),
        products_(recorded.size()),
        output_index_(recorded.size(), -1) {
    for (NodeId id = 0; id < recorded.size(); ++id) {
      for (const NodeId operand : recorded[id].operands) last_use_[recorded.base_of(operand)] = id;
      if (recorded[id].prim != Prim::MatMul) continue;
      ++products_[recorded[id].operands[1]];
      const Node& left = recorded[recorded[id].operands[0]];
      if (recorded[recorded.base_of(recorded[id].operands[0])].prim == Prim::Input && left.shape.size() == 2 &&
          left.shape[0] <= kFewRows) {
        stackable_[recorded[id].operands[1]].push_back(id);
      }
    }
    for (size_t i = 0; i < recorded.outputs.size(); ++i) output_index_[recorded.outputs[i]] = static_cast<int>(i);
  }

  Rewritten run() {
    Graph& graph = builder_.graph;
    std::vector<NodeId> origins;
    graph.outputs.resize(recorded_.outputs.size());
    graph.spare_slots = recorded_.spare_slots;
    graph.nodes.reserve(3 * recorded_.nodes.size());
    for (NodeId id = 0; id < recorded_.size(); ++id) {
      const NodeId first_new = graph.size();
      const NodeId result = mapped_[id] = rewrite(id);
      if (output_index_[id] >= 0) {
        const bool owns_memory =
            result >= first_new && graph[result].prim != Prim::View && kind_of(graph[result].prim) != PrimKind::Leaf;
        graph.outputs[output_index_[id]] =
            owns_memory && !builder_.is_constant(result) ? result : builder_.private_copy(result);
      }
      origins.resize(graph.nodes.size(), id);
    }
    for (const NodeId id : recorded_.writes) graph.writes.push_back(mapped_[id]);

    builder_.is_constant(graph.size() - 1);
    for (const NodeId former : graph.remove_dead_nodes()) {
      result_.origins.push_back(origins[former]);
      result_.constant.push_back(builder_.is_constant(former));
    }
    result_.graph = std::move(graph);
    return std::move(result_);
  }

 private:
  NodeId rewrite(NodeId id) {
    Node node = recorded_[id];
    if (is_nan_scalar(node)) node.prim = Prim::Literal;
    if (node.prim == Prim::Scalar || (node.prim == Prim::Input && node.input_constant_id() == 0)) {
      node.params.push_back(id);
      node.value = 0;
      const NodeId leaf = builder_.add(std::move(node));
      if (!is_whole_input(leaf)) return leaf;
      const NodeId first = whole_inputs_.try_emplace(builder_[leaf].input_slot(), leaf).first->second;
      // An Update needs the flat Input itself.
      return recorded_[id].shape.size() == 1 ? leaf : builder_.reshape(first, recorded_[id].shape);
    }
    for (NodeId& operand : node.operands) operand = mapped_[operand];
    if (node.prim == Prim::View) {
      // Views of one slot get one base, so that what is made from them can be shared.
      const NodeId base = node.operands[0];
      return builder_.view(is_whole_input(base) ? whole_inputs_[builder_[base].input_slot()] : base, node.shape,
                           node.map());
    }
    if (node.prim == Prim::Update) return update(id, std::move(node));
    if (!gathers_rows(node) && joins_constants(id, node)) return builder_.add(std::move(node));
    if (is_reduction(node.prim)) {
      return builder_.reduction(node.prim, node.operands[0], node.shape.size(), /*is_product=*/false);
    }
    if (is_elementwise(node.prim) || node.prim == Prim::Pad || node.prim == Prim::Concat) {
      return in_operands_layout(std::move(node));
    }
    switch (node.prim) {
      case Prim::MatMul: return matmul(id, node);
      case Prim::Conv: return device_.lower_convolution(builder_, node);
      case Prim::Gather: return gather(std::move(node));
      default:
        for (NodeId& operand : node.operands) operand = builder_.dense(operand);
    }
    return builder_.add(std::move(node));
  }

  // Small products of inputs with one matrix, as the steps of a recurrent layer have, become one product.
  NodeId matmul(NodeId id, const Node& node) {
    const NodeId right = recorded_[id].operands[1];
    const auto found = stackable_.find(right);
    if (found != stackable_.end() && found->second.size() >= kLeastStacked && found->second[0] == id) {
      NodeIds lefts;
      for (const NodeId member : found->second) {
        const NodeId left = recorded_[member].operands[0];
        mapped_[recorded_.base_of(left)] = rewrite(recorded_.base_of(left));
        lefts.push_back(rewrite(left));
      }
      const NodeId all = device_.lower_matmul(builder_, builder_.concat(lefts, 0), node.operands[1], 1);
      int64_t offset = 0;
      for (const NodeId member : found->second) {
        const Node& part = recorded_[member];
        stacked_[member] = builder_.view(all, part.shape, {contiguous_strides(part.shape), offset});
        offset += part.count();
      }
    }
    if (const auto part = stacked_.find(id); part != stacked_.end()) return part->second;
    return device_.lower_matmul(builder_, node.operands[0], node.operands[1], products_[right]);
  }

  bool is_whole_input(NodeId id) const {
    const Node& node = builder_[id];
    return node.prim == Prim::Input && node.input_is_whole() && node.input_constant_id() == 0;
  }

  // Such a node stays as it was recorded, for the evaluator to fold.
  bool joins_constants(NodeId id, Node& node) {
    const auto is_constant = [&](NodeId operand) { return builder_.is_constant(operand); };
    const auto is_scalar = [&](NodeId operand) { return fix_scalars_ && builder_[operand].prim == Prim::Scalar; };
    if (std::ranges::none_of(node.operands, is_constant)) return false;
    if (!std::ranges::all_of(node.operands,
                             [&](NodeId operand) { return is_constant(operand) || is_scalar(operand); })) {
      return false;
    }
    for (size_t i = 0; i < node.operands.size(); ++i) {
      if (!is_scalar(node.operands[i])) continue;
      const NodeId scalar = recorded_leaf(builder_[node.operands[i]]);
      const Node& use = recorded_[recorded_[id].operands[i]];
      node.operands[i] = builder_.add({Prim::Literal, use.dtype, use.shape, {}, {}, recorded_[scalar].value});
      result_.fixed_scalars.push_back(scalar);
    }
    return true;
  }

  // An Update works in place, so its base must be its own.
  NodeId update(NodeId id, Node node) {
    const NodeId base = recorded_[id].operands[0];
    const Prim prim = recorded_[base].prim;
    const bool is_last_reader =
        last_use_[base] == id && output_index_[base] < 0 && recorded_.base_of(recorded_[id].operands[1]) != base;
    if (prim != Prim::Input && !(prim == Prim::Update && is_last_reader)) {
      node.operands[0] = builder_.private_copy(node.operands[0]);
    }
    return builder_.add_unshared(std::move(node));
  }

  // Slices of a permuted array are read where they lie, and keep its layout.
  NodeId gather(Node node) {
    const Node source = builder_[node.operands[0]];
    const Node offsets = builder_[node.operands[1]];
    const int64_t index_rank = std::ranges::count(node.params, 0);
    const bool is_permuted = source.prim == Prim::View && source.value == 0 && is_dense(source.shape, source.params) &&
                             std::ranges::all_of(source.params, [](int64_t stride) { return stride >= 0; }) &&
                             source.count() == builder_[source.operands[0]].count() &&
                             !is_row_major(source.shape, source.params);
    if (!is_permuted || offsets.prim != Prim::View || source.shape[0] == 1 ||
        index_rank + source.shape.size() != node.shape.size() + 1) {
      node.operands[0] = builder_.dense(node.operands[0]);
      return builder_.add(std::move(node));
    }
    const auto scaled = [&](Prim prim, NodeId id, int64_t factor) {
      return builder_.elementwise(prim, DType::Int64,
                                  {id, builder_.fill(Prim::Literal, DType::Int64, builder_[id].shape, factor)});
    };
    const NodeId moved =
        scaled(Prim::Mul, scaled(Prim::Div, offsets.operands[0], source.count() / source.shape[0]), source.params[0]);
    const Dims strides = joined(Dims(index_rank), source.params.slice(1, source.shape.size()));
    Dims order;
    for (const int64_t axis : axes_by_stride(source.shape, source.params)) {
      order.append(axis == 0 ? all_axes(index_rank) : Dims{axis + index_rank - 1});
    }
    const NodeIds operands{builder_.in_memory(source.operands[0]),
                           builder_.permute(builder_.view(moved, offsets.shape, offsets.map()), order)};
    return builder_.permute(
        builder_.add({Prim::Gather, node.dtype, permuted(node.shape, order), operands, permuted(strides, order)}),
        inverse_permutation(order));
  }

  // The order of the axes in the first operand that has been given a layout of its own. One that is broadcast counts
  // only if all are, and each of its repeating axes then stays beside the one before.
  Dims layout_among(const Node& node) const {
    Dims plain = all_axes(node.shape.size());
    const auto repeats = [&](const Node& view, int64_t axis) { return view.shape[axis] > 1 && view.params[axis] == 0; };
    const auto broadcasts = [&](NodeId operand) {
      const Node& view = builder_[operand];
      return view.is_fill() ||
             (view.prim == Prim::View && std::ranges::any_of(plain, [&](int64_t axis) { return repeats(view, axis); }));
    };
    const bool all_broadcast = std::ranges::all_of(node.operands, broadcasts);
    for (const NodeId operand : node.operands) {
      const Node& view = builder_[operand];
      if (view.prim != Prim::View || (builder_[view.operands[0]].prim == Prim::Input && node.prim != Prim::Pad)) {
        continue;
      }
      if (broadcasts(operand) &&
          !(all_broadcast && kMostRepeats * builder_[view.operands[0]].count() >= view.count())) {
        continue;
      }
      Dims strides = view.params;
      int64_t before = INT64_MAX;
      for (const int64_t axis : plain) {
        if (repeats(view, axis)) strides[axis] = before;
        if (view.shape[axis] > 1) before = strides[axis];
      }
      if (Dims order = axes_by_stride(view.shape, strides); order != plain) return order;
    }
    return plain;
  }

  // Moves a permutation from the operands to the result, so that one layout runs from layer to layer.
  NodeId in_operands_layout(Node node) {
    const Dims order = layout_among(node);
    const Dims inverse = inverse_permutation(order);
    for (NodeId& operand : node.operands) operand = builder_.permute(operand, order);
    node.shape = permuted(node.shape, order);
    if (node.prim == Prim::Concat) node.value = inverse[node.value];
    if (node.prim == Prim::Pad) {
      const Dims high = permuted(node.params.slice(order.size(), 2 * order.size()), order);
      node.params = permuted(node.params, order);
      node.params.append(high);
    }
    return builder_.permute(builder_.add(std::move(node)), inverse);
  }

  const Graph& recorded_;
  const Scheduler& device_;
  PlanBuilder builder_;
  bool fix_scalars_;
  std::vector<NodeId> mapped_;
  std::vector<NodeId> last_use_;
  std::vector<int64_t> products_;                    // how many take the node as their right operand
  std::map<NodeId, std::vector<NodeId>> stackable_;  // the products, by their right operand
  std::map<NodeId, NodeId> stacked_;
  std::vector<int> output_index_;
  std::map<size_t, NodeId> whole_inputs_;  // the first of each slot
  Rewritten result_;
};

}  // namespace

bool is_nan_scalar(const Node& node) {
  return node.prim == Prim::Scalar && is_floating(node.dtype) &&
         std::isnan(Scalar::from_bits(node.value, node.dtype).to_double());
}

Rewritten rewrite(const Graph& recorded, const Scheduler& device, bool fix_scalars, ConstantTester tester) {
  return Rewriter(recorded, device, fix_scalars, std::move(tester)).run();
}

}  // namespace rl
