#include "plan/layouts.h"

#include "plan/narrow.h"

namespace rl {
namespace {

bool repeats(const Node& view, int64_t axis) { return view.shape[axis] > 1 && view.map().strides[axis] == 0; }

// The order of the axes in the first operand that has been given a layout of its own. One that is broadcast counts
// only if all are, and each of its repeating axes then stays beside the one before.
Dims layout_among(const PlanBuilder& builder, const Node& node) {
  Dims plain = all_axes(node.shape.size());
  const auto broadcasts = [&](NodeId operand) {
    const Node& view = builder[operand];
    return view.is_fill() ||
           (view.prim == Prim::View && std::ranges::any_of(plain, [&](int64_t axis) { return repeats(view, axis); }));
  };
  const bool all_broadcast = std::ranges::all_of(node.operands, broadcasts);
  for (const NodeId operand : node.operands) {
    const Node& view = builder[operand];
    if (view.prim != Prim::View) continue;
    const Node& base = builder[view.operands[0]];
    if (base.prim == Prim::Input && node.prim != Prim::Pad) continue;
    if (broadcasts(operand) &&
        !(all_broadcast && builder.costs.most_repeats_to_follow * base.count() >= view.count())) {
      continue;
    }
    Dims strides = view.map().strides;
    int64_t before = INT64_MAX;
    for (const int64_t axis : plain) {
      if (repeats(view, axis)) strides[axis] = before;
      if (view.shape[axis] > 1) before = strides[axis];
    }
    if (Dims order = axes_by_stride(view.shape, strides); order != plain) return order;
  }
  return plain;
}

// The layout that most of a concatenation's elements have, so that few are stored across their rows.
Dims layout_of_most(const PlanBuilder& builder, const Node& concat) {
  std::vector<std::pair<Dims, int64_t>> votes;
  for (const NodeId id : concat.operands) {
    const Node& part = builder[id];
    const auto is_long = [](int64_t size) { return size > 1; };
    // These suit any layout.
    if (part.is_fill() || builder[builder.graph.base_of(id)].prim == Prim::Input ||
        std::ranges::count_if(part.shape, is_long) < 2) {
      continue;
    }
    const Dims order = layout_among(builder, {Prim::Concat, part.dtype, part.shape, {id}});
    const auto known = std::ranges::find(votes, order, &std::pair<Dims, int64_t>::first);
    (known == votes.end() ? votes.emplace_back(order, 0) : *known).second += part.count();
  }
  // A part with a layout of its own wins over up to twice as much with none, since a convolution has asked for it.
  const Dims plain = all_axes(concat.shape.size());
  const auto weight = [&](const std::pair<Dims, int64_t>& vote) { return vote.second * (vote.first == plain ? 1 : 2); };
  return votes.empty() ? plain : std::ranges::max_element(votes, {}, weight)->first;
}

// Whether it is all of its base, with the axes in another order.
bool is_permutation(const PlanBuilder& builder, const Node& node) {
  if (node.prim != Prim::View) return false;
  const auto& [strides, offset] = node.map();
  return offset == 0 && is_dense(node.shape, strides) &&
         std::ranges::all_of(strides, [](int64_t stride) { return stride >= 0; }) &&
         node.count() == builder[node.operands[0]].count() && !is_row_major(node.shape, strides);
}

// Whether a Gather indexes only the first axis of its base.
bool takes_slices(const Node& gather, const Dims& base, size_t index_rank) {
  return gather.shape.slice(index_rank, gather.shape.size()) == base.slice(1, base.size()) &&
         gather.map().strides == joined(Dims(index_rank), contiguous_strides(base).slice(1, base.size()));
}

// Whether it is better to compute the rows that are gathered than the whole table, as for narrow embeddings.
bool suits_computing_rows(PlanBuilder& builder, const Node& gather) {
  const NodeId table = gather.operands[0];
  const Node& base = builder[builder.graph.base_of(table)];
  if (!is_elementwise(base.prim) || base.count() < builder.costs.least_narrow_weight) return false;
  return builder.is_constant(table) ? !builder.is_constant(gather.operands[1]) || gathers_rows(gather, builder.costs)
                                    : 2 * gather.count() <= builder[table].count();
}

}  // namespace

NodeId add_in_operands_layout(PlanBuilder& builder, Node node) {
  const Dims order = node.prim == Prim::Concat ? layout_of_most(builder, node) : layout_among(builder, node);
  const Dims inverse = inverse_permutation(order);
  for (NodeId& operand : node.operands) operand = builder.permute(operand, order);
  node.shape = permuted(node.shape, order);
  if (auto* concat = std::get_if<ConcatAxis>(&node.attributes)) concat->axis = inverse[concat->axis];
  if (node.prim == Prim::Pad) {
    const auto& [low, high, fill_bits] = node.get<Padding>();
    node.attributes = Padding{permuted(low, order), permuted(high, order), fill_bits};
  }
  return builder.permute(builder.add(std::move(node)), inverse);
}

NodeId add_gather(PlanBuilder& builder, Node node, const std::function<bool(NodeId)>& can_wait) {
  const Node source = builder[node.operands[0]];
  const Node offsets = builder[node.operands[1]];
  const int64_t index_rank = std::ssize(node.shape) + 1 - std::ssize(source.shape);
  const bool takes_rows = !source.shape.empty() && source.shape[0] > 1 && index_rank >= 0 &&
                          offsets.prim == Prim::View && takes_slices(node, source.shape, index_rank);
  const auto scaled = [&](Prim prim, NodeId id, int64_t factor) {
    return builder.elementwise(prim, DType::Int64,
                               {id, builder.fill(Prim::Literal, DType::Int64, builder[id].shape, factor)});
  };
  if (takes_rows && node.map().offset == 0 && suits_computing_rows(builder, node) &&
      offsets.map().strides.slice(index_rank, node.shape.size()) == Dims(source.shape.size() - 1)) {
    const NodeId starts = builder.view(offsets.operands[0], node.shape.slice(0, index_rank),
                                       {offsets.map().strides.slice(0, index_rank), offsets.map().offset});
    const NodeId rows =
        scaled(Prim::Div, builder.reshape(starts, {builder[starts].count()}), source.count() / source.shape[0]);
    return builder.reshape(compute_rows(builder, node.operands[0], rows, can_wait), node.shape);
  }
  if (!takes_rows || !is_permutation(builder, source)) {
    node.operands[0] = builder.dense(node.operands[0]);
    return builder.add(std::move(node));
  }
  const Dims& steps = source.map().strides;
  const NodeId moved =
      scaled(Prim::Mul, scaled(Prim::Div, offsets.operands[0], source.count() / source.shape[0]), steps[0]);
  const Dims strides = joined(Dims(index_rank), steps.slice(1, steps.size()));
  Dims order;
  for (const int64_t axis : axes_by_stride(source.shape, steps)) {
    order.append(axis == 0 ? all_axes(index_rank) : Dims{axis + index_rank - 1});
  }
  const NodeIds operands{builder.in_memory(source.operands[0]),
                         builder.permute(builder.view(moved, offsets.shape, offsets.map()), order)};
  return builder.permute(builder.add({Prim::Gather, node.dtype, permuted(node.shape, order), operands,
                                      IndexMap{permuted(strides, order)}}),
                         inverse_permutation(order));
}

}  // namespace rl
