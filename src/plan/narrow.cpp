#include "plan/narrow.h"

#include <cmath>
#include <numeric>

#include "plan/group.h"

namespace rl {
namespace {

// Bounds each search, since operands may be shared.
constexpr int kMostVisits = 64;
constexpr int64_t kShortestGroup = 8;

// Whole numbers.
struct Range {
  bool lies_within(double low, double high) const { return least >= low && most <= high; }
  bool fits(int bits) const {
    return lies_within(0, (1 << bits) - 1) || lies_within(-(1 << (bits - 1)), (1 << (bits - 1)) - 1);
  }

  double least;
  double most;
};

// Numbers that the dtype holds exactly.
Range range_of(DType dtype) {
  if (dtype == DType::Bool || dtype == DType::UInt8) return {0, dtype == DType::Bool ? 1.0 : 255.0};
  // No float has fewer digits than a bfloat16.
  const int digits = is_half(dtype) ? 8 : is_floating(dtype) ? 24 : 8 * static_cast<int>(size_of(dtype)) - 1;
  const double half = std::ldexp(1, digits);
  return {-half, half - 1};
}

// What a node's elements can be, whatever the data are.
class RangeFinder {
 public:
  explicit RangeFinder(const Graph& graph) : graph_(graph) {}

  // Nothing unless they are whole numbers.
  std::optional<Range> find(NodeId id) {
    const Range all = range_of(graph_[id].dtype);
    const std::optional<Range> found = exact(id);
    if (found && found->lies_within(all.least, all.most)) return found;
    return is_floating(graph_[id].dtype) ? std::nullopt : std::optional(all);
  }

  // The same if its own step neither wrapped nor rounded.
  std::optional<Range> exact(NodeId id) {
    const Node& node = graph_[id];
    if (node.prim == Prim::Literal) {
      const double value = node.fill_value().to_double();
      return value == std::trunc(value) ? std::optional(Range{value, value}) : std::nullopt;
    }
    if (node.operands.empty() || ++visits_ > kMostVisits) return std::nullopt;
    std::optional<Range> a = find(node.operands[0]);
    if (!a || node.prim == Prim::View || node.prim == Prim::Copy || node.prim == Prim::Cast) return a;
    if (node.prim == Prim::Concat) return joined_with_other_parts(*a, node);
    const std::optional<Range> b =
        node.operands.size() == 2 && is_elementwise(node.prim) ? find(node.operands[1]) : std::nullopt;
    return b ? combined(node.prim, *a, *b) : std::nullopt;
  }

 private:
  std::optional<Range> joined_with_other_parts(Range all, const Node& concat) {
    for (const NodeId part : std::span(concat.operands).subspan(1)) {
      const std::optional<Range> range = find(part);
      if (!range) return std::nullopt;
      all = {std::min(all.least, range->least), std::max(all.most, range->most)};
    }
    return all;
  }

  static std::optional<Range> combined(Prim prim, Range a, Range b) {
    if (prim == Prim::Add) return Range{a.least + b.least, a.most + b.most};
    if (prim == Prim::Sub) return Range{a.least - b.most, a.most - b.least};
    if (prim == Prim::And && (a.least >= 0 || b.least >= 0)) {
      return Range{0, a.least < 0 ? b.most : b.least < 0 ? a.most : std::min(a.most, b.most)};
    }
    if (b.least != b.most || b.least <= 0) return std::nullopt;
    if (prim == Prim::Rem && a.least >= 0) return Range{0, b.most - 1};
    if (prim != Prim::Shr) return std::nullopt;
    return Range{std::floor(a.least / std::exp2(b.least)), std::floor(a.most / std::exp2(b.least))};
  }

  const Graph& graph_;
  int visits_ = 0;
};

// Walks from the weight down to its codes. The items of a group say how each node is reached from the weight's axes,
// which are cut where a view needs that, as into groups.
class NarrowFinder {
 public:
  NarrowFinder(PlanBuilder& builder, NodeId weight, size_t first_depth_axis)
      : builder_(builder),
        shape_(builder[weight].shape),
        depth_(product(shape_.slice(first_depth_axis, shape_.size() - 1))),
        group_{weight, shape_, Dims(shape_.size())} {
    group_.use(weight, {contiguous_strides(shape_)});
  }

  std::optional<NarrowWeight> run() {
    const std::optional<Found> found = descend(0);
    if (!found) return std::nullopt;
    NarrowWeight narrow{
        builder_.cast(in_shape(found->codes), found->dtype), found->has_nibbles, shape_[shape_.size() - 2], {}};
    for (const auto& [prim, dtype, parameter] : found->operations) {
      const int64_t run = parameter < 0 ? depth_ : constant_run(parameter);
      narrow.group = std::gcd(narrow.group, run);
      narrow.operations.push_back(
          {prim, dtype, parameter < 0 ? kNoNode : builder_.cast(in_shape(parameter), dtype), run == depth_});
    }
    return narrow;
  }

  // For a matrix that is the transpose of rows. They come out as [rows, depth] and [rows, groups].
  std::optional<RoundedRows> run_for_rows() {
    takes_int16_ = true;
    const std::optional<Found> found = descend(0);
    // Memory that the plan may write must not be read any later than it was.
    const auto is_variable = [&](const Group::Item& item) {
      return builder_[item.node].is_varying_input() || is_update(builder_[item.node].prim);
    };
    if (!found || found->dtype != DType::Int16 || found->operations.size() != 1 ||
        found->operations[0].prim != Prim::Mul || std::ranges::any_of(group_.items, is_variable)) {
      return std::nullopt;
    }
    const auto every = [&](int64_t step, int item, DType dtype) {
      const NodeId all = builder_.view(group_.items[item].node, group_.domain, group_.items[item].map);
      return builder_.cast(builder_.view(all, {shape_[1], depth_ / step}, {{1, step * shape_[1]}}), dtype);
    };
    const int scales = found->operations[0].parameter;
    return RoundedRows{every(1, found->codes, DType::Int16), every(constant_run(scales), scales, DType::Float32)};
  }

 private:
  struct Operation {
    Prim prim;
    DType dtype;
    int parameter;  // an item
  };
  struct Found {
    int codes;  // an item
    DType dtype;
    bool has_nibbles;
    std::vector<Operation> operations = {};
  };

  const Node& node_of(int item) const { return builder_[group_.items[item].node]; }

  NodeId in_shape(int item) {
    return builder_.reshape(builder_.view(group_.items[item].node, group_.domain, group_.items[item].map), shape_);
  }

  // An operand of an item, or -1 if no map reaches it.
  int operand_of(int item, size_t index) {
    const Node& node = node_of(item);
    const std::optional<IndexMap> map =
        node.prim == Prim::View ? group_.follow(item, node.shape, node.map()) : group_.items[item].map;
    return map ? group_.use(node.operands[index], *map, true) : -1;
  }

  // Whether it holds its operand's very numbers.
  bool only_moves(const Node& node) const {
    if (node.prim != Prim::Cast) return node.prim == Prim::View || node.prim == Prim::Copy;
    const DType from = builder_[node.operands[0]].dtype;
    const Range all = range_of(node.dtype);
    return is_floating(from) ? node.dtype == DType::Float32 && is_half(from)
                             : range_of(from).lies_within(all.least, all.most);
  }

  int source_of(int item) {
    for (int next = 0; only_moves(node_of(item)) && (next = operand_of(item, 0)) >= 0;) item = next;
    return item;
  }

  // For how many steps of the depth it stays the same.
  int64_t constant_run(int item) const {
    int64_t run = 1;
    for (size_t axis = group_.domain.size(); axis-- > 0 && run < depth_;) {
      if (group_.domain[axis] == 1 || group_.items[0].map.strides[axis] < shape_.back()) continue;
      if (!node_of(item).is_fill() && group_.items[item].map.strides[axis] != 0) break;
      run *= group_.domain[axis];
    }
    return run;
  }

  std::optional<Found> descend(int item) {
    item = source_of(item);
    if (++visits_ > kMostVisits) return std::nullopt;
    const std::optional<Range> range = RangeFinder(builder_.graph).find(group_.items[item].node);
    if (takes_int16_ && range && range->lies_within(INT16_MIN, INT16_MAX)) return Found{item, DType::Int16, false};
    const DType bytes = range && range->least < 0 ? DType::Int8 : DType::UInt8;
    if (range && range->fits(4)) return Found{item, bytes, true};
    std::optional<Found> deeper = through_operation(item);
    if (range && range->fits(8) && !(deeper && deeper->has_nibbles)) return Found{item, bytes, false};
    if (!deeper && is_half(node_of(item).dtype)) return Found{item, node_of(item).dtype, false};
    return deeper;
  }

  std::optional<Found> through_operation(int item) {
    const Prim prim = node_of(item).prim;
    const DType dtype = node_of(item).dtype;
    if (dtype != DType::Float32 && !is_half(dtype) && !is_exact_in_floats(group_.items[item].node)) return std::nullopt;
    if (prim == Prim::Cast) {
      std::optional<Found> found = descend(operand_of(item, 0));
      return is_half(dtype) ? extended(std::move(found), {Prim::Cast, dtype, -1}) : found;
    }
    const bool commutes = prim == Prim::Add || prim == Prim::Mul;
    if (!commutes && prim != Prim::Sub && prim != Prim::Div) return std::nullopt;
    for (size_t side = 0; side < (commutes ? 2 : 1); ++side) {
      const int parameter = source_of(operand_of(item, 1 - side));
      if (constant_run(parameter) < std::min(kShortestGroup, depth_)) continue;
      const DType own = node_of(parameter).dtype;
      const DType stored = size_of(own) <= 2 && own != DType::Bool ? own : DType::Float32;
      return extended(descend(operand_of(item, side)), {prim, stored, parameter});
    }
    return std::nullopt;
  }

  // Whether arithmetic on integers gives what it would on float32.
  bool is_exact_in_floats(NodeId id) const {
    const std::optional<Range> range = RangeFinder(builder_.graph).exact(id);
    const auto holds = [&](DType dtype) { return range->lies_within(range_of(dtype).least, range_of(dtype).most); };
    return range && holds(builder_[id].dtype) && holds(DType::Float32);
  }

  // Parameters go among bytes, so 16-bit codes take none.
  static std::optional<Found> extended(std::optional<Found> found, Operation operation) {
    if (!found || is_half(found->dtype) || found->operations.size() == Coding::kMostOperations) return std::nullopt;
    found->operations.push_back(operation);
    return found;
  }

  PlanBuilder& builder_;
  Dims shape_;
  int64_t depth_;
  Group group_;
  bool takes_int16_ = false;
  int visits_ = 0;
};

class RowComputer {
 public:
  RowComputer(PlanBuilder& builder, int64_t height, NodeId rows, const std::function<bool(NodeId)>& can_wait)
      : builder_(builder), height_(height), rows_(rows), count_(builder[rows].count()), can_wait_(can_wait) {}

  NodeId rows_of(NodeId id) {
    Node node = builder_[id];
    const Dims flat{count_, node.count() / height_};
    if (node.is_fill()) return builder_.view(id, flat, {Dims(2)});
    if (node.prim == Prim::View && node.shape[0] % height_ == 0) return builder_.reshape(rows_of_view(node), flat);
    const bool joins_rows =
        node.prim == Prim::Concat && node.get<ConcatAxis>().axis > 0 && node.shape[0] % height_ == 0;
    const auto can_wait = [&](NodeId operand) { return can_wait_(builder_.graph.base_of(operand)); };
    if ((!joins_rows && !is_elementwise(node.prim)) || !std::ranges::all_of(node.operands, can_wait) ||
        ++visits_ > kMostVisits) {
      return gather(builder_.dense(id), flat, flat[1], {{0, 1}});
    }
    const auto fewer_rows = [&](Dims shape) {
      shape[0] = shape[0] / height_ * count_;
      return joins_rows ? shape : flat;
    };
    for (NodeId& operand : node.operands) {
      const Dims shape = fewer_rows(builder_[operand].shape);
      operand = builder_.reshape(rows_of(operand), shape);
    }
    node.shape = fewer_rows(node.shape);
    return builder_.reshape(builder_.add(std::move(node)), flat);
  }

 private:
  NodeId rows_of_view(const Node& view) {
    const NodeId base = view.operands[0];
    Dims shape = joined({count_}, view.shape);
    shape[1] /= height_;
    const int64_t step = view.map().strides[0] * shape[1];
    IndexMap map{joined({0}, view.map().strides), view.map().offset};
    if (step == 0) return builder_.view(base, shape, map);
    const auto [low, high] = reach_of(shape, map);
    if (builder_[base].count() != step * height_ || low < 0 || high >= step) {
      // Offsets are clamped from below at 0, so rows that go backwards are put in order first.
      if (step > 0) return gather(builder_.in_memory(base), shape, step, map);
      return gather(builder_.copy(builder_.add(view)), {count_, view.count() / height_}, view.count() / height_,
                    {{0, 1}});
    }
    map.strides[0] = step;
    return builder_.view(rows_of(base), shape, map);
  }

  NodeId gather(NodeId base, const Dims& shape, int64_t step, const IndexMap& map) {
    const NodeId starts = builder_.elementwise(Prim::Mul, DType::Int64,
                                               {rows_, builder_.fill(Prim::Literal, DType::Int64, {count_}, step)});
    const NodeId offsets = builder_.view(starts, shape, {joined({1}, Dims(shape.size() - 1))});
    return builder_.add({Prim::Gather, builder_[base].dtype, shape, {base, offsets}, map});
  }

  PlanBuilder& builder_;
  int64_t height_;
  NodeId rows_;
  int64_t count_;
  const std::function<bool(NodeId)>& can_wait_;
  int visits_ = 0;
};

}  // namespace

std::optional<NarrowWeight> find_narrow(PlanBuilder& builder, NodeId weight, size_t first_depth_axis) {
  const Node& base = builder[builder.graph.base_of(weight)];
  if (base.prim == Prim::Input || base.dtype != DType::Float32 || base.count() < builder.costs.least_narrow_weight ||
      !builder.is_constant(weight)) {
    return std::nullopt;
  }
  return NarrowFinder(builder, weight, first_depth_axis).run();
}

std::optional<RoundedRows> find_rounded(PlanBuilder& builder, NodeId rows) {
  const int64_t depth = builder[rows].shape.back();
  return NarrowFinder(builder, builder.view(rows, {depth, builder[rows].count() / depth}, {{1, depth}}), 0)
      .run_for_rows();
}

NodeId compute_rows(PlanBuilder& builder, NodeId table, NodeId rows, const std::function<bool(NodeId)>& can_wait) {
  return RowComputer(builder, builder[table].shape[0], rows, can_wait).rows_of(table);
}

}  // namespace rl
