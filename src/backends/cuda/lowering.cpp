#include "backends/cuda/lowering.h"

#include <algorithm>
#include <map>
#include <set>

#include "plan/layouts.h"

namespace rl::cuda {
namespace {

bool is_product(const Node& node) {
  return node.prim == Prim::MatMul ||
         (node.prim == Prim::VendorCall && node.get<VendorCall>().kind == VendorCall::Product);
}

// Whether all of a batch has the same matrix.
bool is_shared(const Graph& graph, NodeId matrices) {
  const Dims& shape = graph[matrices].shape;
  const Dims strides = graph.map_of(matrices).strides;
  return std::ranges::all_of(all_axes(shape.size() - 2),
                             [&](int64_t axis) { return shape[axis] == 1 || strides[axis] == 0; });
}

// An array in the shape of a product's result.
struct Summand {
  NodeId base = kNoNode;
  IndexMap map = {};
};

struct Epilogue {
  NodeId product;
  Summand bias = {};
  Summand addend = {};
};

// Follows each product through its only users. For 16-bit floats those go up to float32 and back, as in
// Cast(Add(Cast(product), Cast(bias))).
class EpilogueFinder {
 public:
  EpilogueFinder(const Graph& graph, const PlanCosts& costs) : graph_(graph), only_user_(only_users(graph)) {
    find_constants(graph, graph.size() - 1, costs, constant_);
    for (NodeId id = 0; id < graph.size(); ++id) {
      writes_until_.push_back((id > 0 ? writes_until_.back() : 0) + is_update(graph[id].prim));
    }
  }

  // By the node that each ends with.
  std::map<NodeId, Epilogue> run() {
    std::map<NodeId, Epilogue> found;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      if (!is_product(node) || constant_[id] || node.dtype != graph_[node.operands[0]].dtype) continue;
      if (const auto [end, epilogue] = follow(id); end != id) found.emplace(end, epilogue);
    }
    return found;
  }

 private:
  std::pair<NodeId, Epilogue> follow(NodeId product) {
    std::pair<NodeId, Epilogue> best{product, {product}};
    Epilogue epilogue{product};
    const DType dtype = graph_[product].dtype;
    for (NodeId at = product, next = only_user_[at]; next != kNoNode; at = next, next = only_user_[at]) {
      // The product will read its operands later, which must not be after a write.
      if (writes_until_[next] != writes_until_[product]) break;
      const Node& node = graph_[next];
      const bool passes_on =
          node.prim == Prim::View   ? node.count() == graph_[at].count() && is_row_major(node.shape, node.map().strides)
          : node.prim == Prim::Cast ? compute_type(node.dtype) == compute_type(dtype) &&
                                          (node.dtype == dtype || is_half(dtype) != is_half(node.dtype))
                                    : node.prim == Prim::Copy;
      if (!passes_on && !take_sum(next, at, epilogue)) break;
      const bool has_terms = epilogue.bias.base != kNoNode || epilogue.addend.base != kNoNode;
      if (has_terms && node.dtype == dtype && node.prim != Prim::View) best = {next, epilogue};
    }
    return best;
  }

  bool take_sum(NodeId sum, NodeId from, Epilogue& epilogue) {
    const Node& node = graph_[sum];
    const Node& product = graph_[epilogue.product];
    if (node.prim != Prim::Add || taken_.contains(sum)) return false;
    const NodeId other = node.operands[node.operands[0] == from];
    NodeId base = graph_.base_of(other);
    // The operand of a cast is read later too.
    if (graph_[base].prim == Prim::Cast && is_half(product.dtype) && writes_until_[base] == writes_until_[sum]) {
      base = graph_[base].operands[0];
    }
    const std::optional<IndexMap> map =
        compose(product.shape, {contiguous_strides(product.shape)}, node.shape, graph_.map_of(other)).map;
    if (!map || graph_[base].dtype != product.dtype || graph_[base].is_fill()) return false;
    const auto repeats = [&](int64_t axis) { return product.shape[axis] == 1 || map->strides[axis] == 0; };
    // cuBLASLt has few kernels for a bias with a batch, in float64, or on a lone column.
    const bool is_bias = std::ranges::all_of(all_axes(product.shape.size() - 1), repeats) && map->strides.back() == 1 &&
                         product.shape.back() > 1 && product.dtype != DType::Float64 &&
                         is_shared(graph_, product.operands[1]);
    Summand& term = is_bias && epilogue.bias.base == kNoNode ? epilogue.bias : epilogue.addend;
    if (term.base != kNoNode || (&term == &epilogue.addend && !is_row_major(product.shape, map->strides))) return false;
    term = {base, *map};
    taken_.insert(sum);
    return true;
  }

  const Graph& graph_;
  std::vector<NodeId> only_user_;
  std::vector<bool> constant_;
  std::vector<int> writes_until_;
  std::set<NodeId> taken_;
};

NodeId as_matrices(PlanBuilder& builder, NodeId id, const Dims& shape) {
  id = builder.in_memory(builder.reshape(id, shape));
  return MatrixLayout::of(shape, builder.graph.map_of(id).strides) ? id : builder.copy(id);
}

// The node itself, if its elements are in memory in row-major order.
NodeId in_rows(PlanBuilder& builder, NodeId id) {
  return builder.in_memory(builder.laid_out(id, all_axes(builder[id].shape.size())));
}

// A batch is one axis of a grid of blocks, whose length has 16 bits.
NodeId in_short_batches(PlanBuilder& builder, const Node& node, int64_t batch) {
  constexpr int64_t kLongest = 63 << 10;
  if (batch <= kLongest) return builder.add(node);
  NodeIds parts;
  for (int64_t first = 0; first < batch; first += kLongest) {
    const int64_t count = std::min(kLongest, batch - first);
    Node part = node;
    part.shape = {count, builder[node.operands[0]].shape[1], builder[node.operands[1]].shape[2]};
    for (NodeId& operand : part.operands) {
      Dims shape = &operand - part.operands.data() < 2 ? builder[operand].shape : part.shape;
      shape[0] = count;
      operand = builder.view(operand, shape, {contiguous_strides(shape), first * shape[1] * shape[2]});
    }
    parts.push_back(builder.add(part));
  }
  return builder.reshape(builder.concat(parts, 0), node.shape);
}

// The operands get one batch axis. A right one that the whole batch shares makes it one tall product.
NodeId lower_matmul(PlanBuilder& builder, Node node) {
  const VendorCall call = node.prim == Prim::MatMul ? VendorCall{VendorCall::Product} : node.get<VendorCall>();
  const int64_t depth = builder[node.operands[0]].shape.back();
  const int64_t columns = builder[node.operands[1]].shape.back();
  int64_t rows = builder[node.operands[0]].shape[builder[node.operands[0]].shape.size() - 2];
  if (is_shared(builder.graph, node.operands[1])) {
    rows = node.count() / columns;
    node.operands[1] = builder.view(node.operands[1], {depth, columns}, {{columns, 1}});
  }
  const int64_t batch = node.count() / columns / rows;
  node.operands[0] = as_matrices(builder, node.operands[0], {batch, rows, depth});
  node.operands[1] = as_matrices(builder, node.operands[1], {batch, depth, columns});
  for (NodeId& term : std::span(node.operands).subspan(2)) term = in_rows(builder, term);
  return in_short_batches(builder, {Prim::VendorCall, node.dtype, node.shape, node.operands, call}, batch);
}

// Tensor cores want the channels last, and cuDNN would otherwise transpose before and after each convolution.
NodeId lower_convolution(PlanBuilder& builder, Node node, bool has_tf32) {
  VendorCall call = node.get<VendorCall>();
  const Dims last{0, 2, 3, 1};
  const bool uses_tensor_cores = is_half(node.dtype) || (node.dtype == DType::Float32 && has_tf32);
  call.has_channels_last = node.shape.size() == last.size() && uses_tensor_cores;
  const Dims order = call.has_channels_last ? last : all_axes(node.shape.size());
  for (NodeId& operand : node.operands) operand = builder.in_memory(builder.laid_out(operand, order));
  const NodeId result = builder.add({Prim::VendorCall, node.dtype, permuted(node.shape, order), node.operands, call});
  return builder.permute(result, inverse_permutation(order));
}

}  // namespace

std::optional<MatrixLayout> MatrixLayout::of(const Dims& shape, const Dims& strides) {
  const int64_t batch_stride = shape[0] == 1 ? 0 : strides[0];
  for (const bool is_by_columns : {false, true}) {
    const int line = is_by_columns ? 2 : 1;
    const int along = is_by_columns ? 1 : 2;
    const int64_t leading = shape[line] == 1 ? shape[along] : strides[line];
    if ((shape[along] == 1 || strides[along] == 1) && leading >= shape[along] && batch_stride >= 0) {
      return MatrixLayout{is_by_columns, leading, batch_stride};
    }
  }
  return std::nullopt;
}

bool absorb_epilogues(Draft& draft, const PlanCosts& costs) {
  const Graph& graph = draft.graph;
  const std::map<NodeId, Epilogue> epilogues = EpilogueFinder(graph, costs).run();
  if (epilogues.empty()) return false;
  GraphBuilder builder;
  Rebuilder rebuilder(draft, builder);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto found = epilogues.find(id);
    if (found == epilogues.end()) {
      rebuilder.keep(id);
      continue;
    }
    const auto& [product, bias, addend] = found->second;
    Node node = rebuilder.with_new_operands(product);
    const VendorCall call{
        .kind = VendorCall::Product, .has_bias = bias.base != kNoNode, .has_addend = addend.base != kNoNode};
    if (call.has_bias) {
      node.operands.push_back(builder.view(rebuilder[bias.base], {node.shape.back()}, {{1}, bias.map.offset}));
    }
    if (call.has_addend) node.operands.push_back(builder.view(rebuilder[addend.base], node.shape, addend.map));
    // Its result is row-major in any shape, and an output must not be a view.
    rebuilder.replace(id, builder.add_unshared({Prim::VendorCall, node.dtype, graph[id].shape, node.operands, call}));
  }
  rebuilder.finish();
  return true;
}

NodeId lower_product(PlanBuilder& builder, Node node, const Queue& queue, bool has_newer_floats) {
  const auto cast = [&](NodeId id, DType dtype) {
    return builder[id].dtype == dtype ? id
                                      : add_in_operands_layout(builder, {Prim::Cast, dtype, builder[id].shape, {id}});
  };
  const DType dtype = node.dtype;
  if (!has_newer_floats && builder[node.operands[0]].dtype == DType::BFloat16) {
    node.dtype = DType::Float32;
    for (NodeId& operand : node.operands) operand = cast(operand, node.dtype);
  }
  const bool has_tf32 = has_newer_floats && queue.allows_tf32_convolutions;
  return cast(is_product(node) ? lower_matmul(builder, node) : lower_convolution(builder, node, has_tf32), dtype);
}

}  // namespace rl::cuda
