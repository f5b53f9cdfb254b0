#include "backends/cuda/lowering.h"

#include <algorithm>
#include <map>
#include <set>

#include "backends/cuda/kernel.h"
#include "backends/cuda/reductions.h"
#include "backends/cuda/vendor_step.h"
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

bool is_convolution(const Node& node) {
  return node.prim == Prim::VendorCall && !is_product(node) && node.get<VendorCall>().kind < VendorCall::Attention;
}

// Whether a multiply and a sum, which fuse with their neighbours, are as quick as cuBLASLt: if there is one row, so
// that memory sets the pace, or little work. Each thread must be able to read both operands along the depth.
bool suits_kernel(const Graph& graph, const Node& product, bool has_constant_right, const CostModel& costs) {
  const Dims& left = graph[product.operands[0]].shape;
  const Dims right = graph.map_of(product.operands[1]).strides;
  return product.operands.size() == 2 && (has_constant_right || right[right.size() - 2] == 1) &&
         graph.map_of(product.operands[0]).strides.back() == 1 &&
         ((left[left.size() - 2] == 1 && product.count() == product.shape.back()) ||
          product.count() * left.back() <= costs.most_generated_products);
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
  EpilogueFinder(const Graph& graph, const CostModel& costs)
      : graph_(graph), costs_(costs), only_user_(only_users(graph)) {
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
      if (suits_kernel(graph_, node, constant_[node.operands[1]], costs_)) continue;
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
  const CostModel& costs_;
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

NodeId cast_in_layout(PlanBuilder& builder, NodeId id, DType dtype) {
  return builder[id].dtype == dtype ? id
                                    : add_in_operands_layout(builder, {Prim::Cast, dtype, builder[id].shape, {id}});
}

// Both operands are seen as [..., rows, columns, depth].
NodeId multiply_and_sum(PlanBuilder& builder, const Node& node, const CostModel& costs) {
  const size_t rank = node.shape.size();
  const Dims shape = joined(node.shape, {builder[node.operands[0]].shape.back()});
  NodeIds factors;
  for (const size_t repeated : {rank - 1, rank - 2}) {
    NodeId factor = node.operands[factors.size()];
    if (repeated == rank - 2) {
      factor = builder.permute(
          factor, joined(all_axes(rank - 2), {static_cast<int64_t>(rank) - 1, static_cast<int64_t>(rank) - 2}));
      if (builder.is_constant(factor)) factor = builder.with_dense_rows(factor);
    }
    Dims strides = contiguous_strides(builder[factor].shape);
    strides.insert_at(repeated, 0);
    const NodeId spread = builder.view(factor, shape, {strides});
    // A cast of the constant itself would be folded, and kept wide.
    const DType wide = compute_type(node.dtype);
    factors.push_back(builder[spread].dtype == wide ? spread : builder.cast(spread, wide));
  }
  const NodeId terms = builder.elementwise(Prim::Mul, compute_type(node.dtype), factors);
  return builder.cast(lower_reduction(builder, Prim::ReduceSum, terms, rank, costs), node.dtype);
}

NodeId lower_convolution(PlanBuilder& builder, Node node) {
  VendorCall call = node.get<VendorCall>();
  const Node& images = builder[node.operands[0]];
  const Dims strides = builder.graph.map_of(node.operands[0]).strides;
  call.has_channels_last |= images.shape[1] > 1 && strides[1] == 1 && !is_row_major(images.shape, strides);
  const Dims order = order_of_images(node.shape.size(), call.has_channels_last);
  for (NodeId& operand : node.operands) operand = builder.in_memory(builder.laid_out(operand, order));
  const NodeId result = builder.add({Prim::VendorCall, node.dtype, permuted(node.shape, order), node.operands, call});
  return builder.permute(result, inverse_permutation(order));
}

// Every row of each operand starts where a vector may.
NodeId lower_attention(PlanBuilder& builder, Node node) {
  for (NodeId& operand : node.operands) {
    const Dims shape = builder[operand].shape;
    const int64_t lanes = kWidestAccess / size_of(builder[operand].dtype);
    const auto [strides, offset] = builder.graph.map_of(operand);
    const auto is_fit = [&](int64_t axis) {
      return shape[axis] == 1 ||
             (axis + 1 == std::ssize(shape) ? strides[axis] == 1 : strides[axis] > 0 && strides[axis] % lanes == 0);
    };
    if (builder.in_memory(operand) == operand && offset % lanes == 0 &&
        std::ranges::all_of(all_axes(shape.size()), is_fit)) {
      continue;
    }
    Dims extra(shape.size());
    extra.back() = round_up(shape.back(), lanes) - shape.back();
    const NodeId rows = extra.back() == 0 ? builder.copy(operand) : builder.pad(operand, Dims(shape.size()), extra, 0);
    operand = builder.view(rows, shape, {contiguous_strides(builder[rows].shape)});
  }
  return builder.add(std::move(node));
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

bool absorb_epilogues(Draft& draft, const CostModel& costs) {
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

// Tensor cores want the channels last, and cuDNN otherwise transposes before and after a convolution. But where the
// images are kept for a backward pass, they must lie as PyTorch's do, and we would transpose more often than it does.
void choose_image_layouts(Graph& graph, bool has_tf32) {
  const std::set<NodeId> outputs(graph.outputs.begin(), graph.outputs.end());
  int64_t balance = 0;
  for (const Node& node : graph.nodes) {
    if (!is_convolution(node) || node.get<VendorCall>().kind == VendorCall::InputGradient) continue;
    const NodeId images = graph.base_of(node.operands[node.get<VendorCall>().kind == VendorCall::WeightGradient]);
    balance += graph[images].prim == Prim::Input || outputs.contains(images) ? -1 : 1;
  }
  for (Node& node : graph.nodes) {
    if (!is_convolution(node)) continue;
    VendorCall call = node.get<VendorCall>();
    call.has_channels_last = balance >= 0 && (is_half(node.dtype) || (node.dtype == DType::Float32 && has_tf32));
    node.attributes = call;
  }
}

NodeId lower_product(PlanBuilder& builder, Node node, const CostModel& costs, bool has_newer_floats) {
  if (is_product(node) && suits_kernel(builder.graph, node, builder.is_constant(node.operands[1]), costs) &&
      !builder.is_constant(node.operands[0])) {
    return multiply_and_sum(builder, node, costs);
  }
  if (!is_product(node) && !is_convolution(node)) return lower_attention(builder, node);
  const DType dtype = node.dtype;
  if (!has_newer_floats && builder[node.operands[0]].dtype == DType::BFloat16) {
    node.dtype = DType::Float32;
    for (NodeId& operand : node.operands) operand = cast_in_layout(builder, operand, node.dtype);
  }
  return cast_in_layout(builder, is_product(node) ? lower_matmul(builder, node) : lower_convolution(builder, node),
                        dtype);
}

}  // namespace rl::cuda
