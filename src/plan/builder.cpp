#include "plan/builder.h"

namespace rl {
namespace {

// A float32 sum drifts with the number of terms that one lane adds in a row, where PyTorch's adds in a cascade. Beyond
// these lengths it is taken in float64: if its terms adjoin, so that many lanes share them, and if one lane gets all.
constexpr int64_t kLongSum = 4096;
constexpr int64_t kLongChain = 64;
constexpr int64_t kFewestLanes = 8;

// The summed axes are the last, with the smallest stride at the end.
int64_t longest_narrow_sum(const Dims& shape, const IndexMap& map, size_t kept_axes) {
  if (is_row_major(shape.slice(kept_axes, shape.size()), map.strides.slice(kept_axes, shape.size()))) return kLongSum;
  return map.strides.back() == 1 ? kLongChain * std::min(shape.back(), kFewestLanes) : kLongChain;
}

// Going down the columns of a large array, one vector at a time, would fetch each cache line several times and give
// the threads little to share. So its rows are cut into bands, each of which stays in a core's cache.
int64_t count_bands(const Node& source, const IndexMap& map, size_t kept_axes, const PlanCosts& costs) {
  const Dims reduced = source.shape.slice(kept_axes, source.shape.size());
  const Dims steps = map.strides.slice(kept_axes, source.shape.size());
  const int64_t length = product(reduced);
  const std::optional<IndexMap> rows = compose({length}, {{1}}, reduced, {steps}).map;
  if (!rows || rows->strides[0] <= 1 || !map.strides.slice(0, kept_axes).contains(1)) return 1;
  const int64_t pitch = rows->strides[0] * size_of(source.dtype);
  if (length * pitch < costs.least_banded_bytes) return 1;
  int64_t height = std::min(std::max(costs.band_bytes / pitch, 2 * costs.fewest_rows_in_band), kLongChain);
  while (length % height != 0) --height;
  return height >= costs.fewest_rows_in_band ? length / height : 1;
}

}  // namespace

bool PlanBuilder::is_constant(NodeId id) {
  find_constants(graph, id, costs, constant_);
  return constant_[id];
}

const std::vector<bool>& PlanBuilder::constants() {
  find_constants(graph, graph.size() - 1, costs, constant_);
  return constant_;
}

NodeId PlanBuilder::kept(NodeId id) {
  if (is_constant(id) || graph[id].operands.empty()) return id;
  for (const NodeId operand : graph[id].operands) kept(operand);
  constant_[id] = true;
  return id;
}

NodeId PlanBuilder::private_copy(NodeId source) {
  constants();
  constant_.push_back(false);
  return add_unshared({Prim::Copy, graph[source].dtype, graph[source].shape, {source}});
}

NodeId PlanBuilder::dense(NodeId id) { return graph[id].prim == Prim::View ? copy(id) : in_memory(id); }

NodeId PlanBuilder::in_memory(NodeId id) {
  const Prim base = graph[graph.base_of(id)].prim;
  return kind_of(base) == PrimKind::Leaf && base != Prim::Input ? copy(id) : id;
}

NodeId PlanBuilder::with_dense_rows(NodeId id) {
  const Dims shape = graph[id].shape;
  if (shape.empty()) return in_memory(id);
  if (in_memory(id) == id && (shape.back() == 1 || adjoins(id, shape.size() - 1))) return id;
  const Dims strides = graph.map_of(id).strides;
  Dims distinct = shape;
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    if (strides[axis] == 0 || graph[id].is_fill()) distinct[axis] = 1;
  }
  return broadcast(copy(view(id, distinct, {contiguous_strides(shape)})), shape);
}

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

NodeId PlanBuilder::with_literal(Prim prim, NodeId id, int64_t number) {
  const DType dtype = graph[id].dtype;
  return elementwise(prim, dtype, {id, fill(Prim::Literal, dtype, graph[id].shape, number)});
}

NodeId PlanBuilder::reduction(Prim prim, NodeId source, size_t kept_axes, bool is_product) {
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
  const int64_t longest = costs.forced_longest_sum.value_or(
      is_product ? kLongSum : longest_narrow_sum(graph[source].shape, graph.map_of(source), kept_axes));
  const int64_t bands = count_bands(graph[source], graph.map_of(source), kept_axes, costs);
  const DType wide = prim == Prim::ReduceSum && dtype == DType::Float32 && length > longest ? DType::Float64 : dtype;
  if (bands == 1) source = cast(source, wide);
  if (bands > 1) {
    const Dims in_front = joined({static_cast<int64_t>(kept_axes)}, all_axes(kept_axes));
    source = permute(reshape(source, joined(kept, {bands, length / bands})),
                     joined(in_front, {static_cast<int64_t>(kept_axes) + 1}));
    source = permute(cast(reduce(prim, source, kept_axes + 1), wide), inverse_permutation(in_front));
  } else if (length >= costs.long_reduction && product(kept) <= costs.few_reduction_results) {
    int64_t parts = std::min(costs.most_reduction_parts, length / costs.shortest_reduction_part);
    while (length % parts != 0) --parts;
    if (parts > 1) source = reduce(prim, reshape(source, joined(kept, {parts, length / parts})), kept_axes + 1);
  }
  return permute(cast(reduce(prim, source, kept_axes), dtype), inverse_permutation(kept_order));
}

}  // namespace rl
