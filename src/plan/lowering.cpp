#include "plan/lowering.h"

namespace rl {
namespace {

// Up to these, dot products beat tiles: with few columns, or with so few rows that packing would cost more than it
// saves.
constexpr int64_t kNarrowColumns = 2;
constexpr int64_t kFewRows = 4;
// From this many rows, packing pays even for an operand that could be read where it is.
constexpr int64_t kManyRows = 128;
// Beyond this length, a float32 sum loses digits that PyTorch's keeps.
constexpr int64_t kLongSum = 4096;
// A reduction this long with so few results is cut into parts, for threads.
constexpr int64_t kLongReduction = 1 << 15;
constexpr int64_t kFewResults = 3;
constexpr int64_t kMostParts = 64;
// Each row needs a general register for its address.
constexpr int kMostTileRows = 8;

Dims joined(Dims first, const Dims& second) {
  first.append(second);
  return first;
}

}  // namespace

int max_tile_rows(Target target, int vectors) {
  return std::min((target.vector_registers - vectors - 1) / vectors, kMostTileRows);
}

int64_t tile_step_cost(int64_t rows, int64_t vectors) {
  constexpr int64_t kLatency = 8;
  return std::max({rows * vectors, rows + vectors, kLatency}) + 1;
}

bool PlanBuilder::is_constant(NodeId id) {
  while (std::ssize(constant_) <= id) {
    const Node& node = graph.nodes[constant_.size()];
    bool any = node.prim == Prim::Input && node.input_constant_id() != 0;
    bool all = node.prim != Prim::Update && node.prim != Prim::Contract;
    int64_t largest = 0;
    for (const NodeId operand : node.operands) {
      any |= constant_[operand];
      all &= constant_[operand] || graph[operand].prim == Prim::Literal;
      if (constant_[operand]) largest = std::max(largest, graph[graph.base_of(operand)].count());
    }
    // A broadcast is better redone than kept.
    const bool grows = is_elementwise(node.prim) && node.count() > largest;
    constant_.push_back(any && all && !grows);
  }
  return constant_[id];
}

NodeId PlanBuilder::private_copy(NodeId source) {
  is_constant(graph.size() - 1);
  constant_.push_back(false);
  return add_unshared({Prim::Copy, graph[source].dtype, graph[source].shape, {source}});
}

NodeId PlanBuilder::dense(NodeId id) { return graph[id].prim == Prim::View ? copy(id) : in_memory(id); }

NodeId PlanBuilder::in_memory(NodeId id) {
  const Prim base = graph[graph.base_of(id)].prim;
  return kind_of(base) == PrimKind::Leaf && base != Prim::Input ? copy(id) : id;
}

// The same array, with its axes lying in memory in `order`.
NodeId PlanBuilder::laid_out(NodeId id, const Dims& order) {
  const NodeId arranged = permute(id, order);
  if (is_row_major(graph[arranged].shape, graph.map_of(arranged).strides)) return id;
  return permute(copy(arranged), inverse_permutation(order));
}

NodeId PlanBuilder::broadcast(NodeId id, const Dims& shape) {
  IndexMap map{contiguous_strides(graph[id].shape)};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (graph[id].shape[axis] == 1) map.strides[axis] = 0;
  }
  return view(id, shape, std::move(map));
}

NodeId PlanBuilder::reduction(Prim prim, NodeId source, size_t kept_axes) {
  const DType dtype = graph[source].dtype;
  const Dims shape = graph[source].shape;
  const Dims strides = graph.map_of(source).strides;
  const Dims kept_order = axes_by_stride(shape.slice(0, kept_axes), strides.slice(0, kept_axes));
  Dims order = kept_order;
  for (const int64_t axis :
       axes_by_stride(shape.slice(kept_axes, shape.size()), strides.slice(kept_axes, shape.size()))) {
    order.push_back(static_cast<int64_t>(kept_axes) + axis);
  }
  source = permute(source, order);

  const Dims kept = graph[source].shape.slice(0, kept_axes);
  const int64_t length = product(shape) / product(kept);
  if (prim == Prim::ReduceSum && dtype == DType::Float32 && length > kLongSum) source = cast(source, DType::Float64);
  if (length >= kLongReduction && product(kept) <= kFewResults) {
    int64_t parts = kMostParts;
    while (length % parts != 0) --parts;
    if (parts > 1) source = reduce(prim, reshape(source, joined(kept, {parts, length / parts})), kept_axes + 1);
  }
  return permute(cast(reduce(prim, source, kept_axes), dtype), inverse_permutation(kept_order));
}

NodeId PlanBuilder::matmul(NodeId left, NodeId right, int64_t uses) {
  Dims shape = graph[right].shape;
  const size_t row_rank = shape.size() - 1;
  shape.insert_at(row_rank - 1, 1);
  return product_of(left, reshape(right, shape), row_rank, uses);
}

// The input is padded in memory with its channels last, which makes its windows a View.
NodeId PlanBuilder::convolution(NodeId input, NodeId weight, const Dims& shape, const ConvGeometry& geometry) {
  const size_t spatial = shape.size() - 2;
  Dims channels_last = all_axes(shape.size());
  channels_last.erase_at(1);
  channels_last.push_back(1);
  const Dims edges = joined(joined({0}, geometry.padding), {0});
  NodeId image = pad(permute(input, channels_last), edges, edges, 0);
  if (graph[image].shape.back() > 1 && graph.map_of(image).strides.back() != 1) image = copy(image);

  const Dims taps = graph[weight].shape.slice(2, shape.size());
  const int64_t channels = graph[weight].shape[1];
  const int64_t filters = shape[1] / geometry.groups;
  const Dims pixel = contiguous_strides(graph[image].shape);
  const Dims kernel = contiguous_strides(graph[weight].shape);
  Dims rows{shape[0]};
  Dims row_strides{pixel[0]};
  Dims tap_strides;
  for (size_t i = 0; i < spatial; ++i) {
    rows.push_back(shape[i + 2]);
    row_strides.push_back(pixel[i + 1] * geometry.strides[i]);
    tap_strides.push_back(pixel[i + 1] * geometry.dilations[i]);
  }
  const Dims depth = joined(joined({geometry.groups}, taps), {channels});
  const NodeId windows =
      view(image, joined(rows, depth), {joined(joined(joined(row_strides, {channels}), tap_strides), {1})});
  const Dims weight_strides =
      joined(joined({filters * kernel[0]}, kernel.slice(2, kernel.size())), {kernel[1], kernel[0]});
  const NodeId columns =
      view(weight, joined(joined(Dims(rows.size(), 1), depth), {filters}), {joined(Dims(rows.size()), weight_strides)});
  const NodeId result = product_of(windows, columns, rows.size() + 1, 1);
  return permute(reshape(result, joined(rows, {shape[1]})), inverse_permutation(channels_last));
}

NodeId PlanBuilder::product_of(NodeId left, NodeId right, size_t row_rank, int64_t uses) {
  Dims shape = graph[right].shape;
  const Dims strides = graph.map_of(right).strides;
  int64_t rows_sharing = 1;
  for (size_t axis = 0; axis < row_rank; ++axis) {
    if (shape[axis] != 1 && strides[axis] != 0) continue;
    rows_sharing *= graph[left].shape[axis];
    shape[axis] = 1;
  }
  right = view(right, shape, {contiguous_strides(graph[right].shape)});
  const Product product{left, right, row_rank, rows_sharing};
  const bool columns_adjoin = strides.back() == 1;
  const bool packing_is_waste = !is_constant(right) && !columns_adjoin && rows_sharing * uses <= kFewRows;
  return shape.back() <= kNarrowColumns || packing_is_waste ? as_dot_products(product) : as_tiles(product, uses);
}

NodeId PlanBuilder::as_dot_products(const Product& product) {
  const Dims shape = graph[product.left].shape;
  const auto column_axis = static_cast<int64_t>(shape.size());
  const int64_t columns = graph[product.right].shape.back();
  NodeId right = product.right;
  // Both operands should be contiguous along the same axis.
  if (product.rows_sharing > kFewRows || is_constant(right)) {
    right = laid_out(right, joined({column_axis}, axes_by_stride(shape, graph.map_of(product.left).strides)));
  }
  // Columns go outermost, so that each is read once for all rows.
  const Dims all = joined({columns}, shape);
  right = broadcast(permute(right, joined({column_axis}, all_axes(shape.size()))), all);
  const NodeId left = broadcast(reshape(product.left, joined({1}, shape)), all);
  const NodeId sums =
      reduction(Prim::ReduceSum, elementwise(Prim::Mul, graph[left].dtype, {left, right}), product.row_rank + 1);
  Dims order = all_axes(product.row_rank + 1);
  std::rotate(order.begin(), order.begin() + 1, order.end());
  return permute(sums, order);
}

// A shape that may change keeps to few widths, so that it needs few kernels.
int PlanBuilder::panel_width(int64_t columns, DType dtype, bool fixed_shape) const {
  const int lanes = target_.lanes(dtype);
  const int widest = target_.vector_registers / 8;
  const auto cost = [&](int vectors) {
    const int rows = max_tile_rows(target_, vectors);
    return static_cast<double>(ceil_div(columns, vectors * lanes) * tile_step_cost(rows, vectors)) / rows;
  };
  int best = widest;
  for (int vectors = widest - 1; vectors > 0; --vectors) {
    const bool allowed = fixed_shape || (widest % vectors == 0 && columns <= vectors * lanes);
    if (allowed && cost(vectors) < 0.95 * cost(best)) best = vectors;
  }
  return best * lanes;
}

NodeId PlanBuilder::as_tiles(const Product& product, int64_t uses) {
  const DType dtype = graph[product.left].dtype;
  const bool fixed = is_constant(product.right);
  Dims shape = graph[product.right].shape;
  const int64_t columns = shape.back();
  const int64_t width = panel_width(columns, dtype, fixed);
  Dims filler(shape.size());
  filler.back() = round_up(columns, width) - columns;
  NodeId right = in_memory(pad(product.right, Dims(shape.size()), filler, 0));
  const bool columns_adjoin = graph.map_of(right).strides.back() == 1;
  shape.back() = ceil_div(columns, width);
  shape.push_back(width);
  right = reshape(right, shape);
  if (fixed || !columns_adjoin || product.rows_sharing * uses >= kManyRows) {
    Dims order = all_axes(shape.size());
    order.erase_at(shape.size() - 2);
    order.insert_at(product.row_rank, std::ssize(shape) - 2);
    right = laid_out(right, order);
  }
  const Dims rows = graph[product.left].shape.slice(0, product.row_rank);
  right = broadcast(right, joined(rows, shape.slice(product.row_rank, shape.size())));
  return add({Prim::Contract, dtype, joined(rows, {columns}), {in_memory(product.left), right}});
}

}  // namespace rl
