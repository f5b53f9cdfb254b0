#include "backends/cpu/lowering/products.h"

#include <cmath>

#include "backends/cpu/lowering/narrow_products.h"
#include "backends/cpu/tile_shapes.h"

namespace rl {
namespace {

class ProductLowering {
 public:
  ProductLowering(PlanBuilder& builder, const Target& target, const Product& product)
      : builder_(builder),
        target_(target),
        product_(product),
        dtype_(builder[product.left].dtype),
        lanes_(target.lanes(dtype_)),
        shape_(builder[product.left].shape),
        rows_(shape_.slice(0, product.row_rank)),
        depth_(builder[product.left].count() / rl::product(rows_)),
        columns_(builder[product.right].shape.back()) {
    Dims shape = builder[product.right].shape;
    const Dims strides = builder.graph.map_of(product.right).strides;
    for (size_t axis = 0; axis < product.row_rank; ++axis) {
      if (shape[axis] != 1 && strides[axis] != 0) continue;
      rows_sharing_ *= shape_[axis];
      shape[axis] = 1;
    }
    product_.right = builder.view(product.right, shape, {contiguous_strides(builder[product.right].shape)});
  }

  NodeId run() {
    const NodeId right = product_.right;
    if (is_integer(dtype_)) return lower_integer_product(builder_, target_, product_);
    if (product_.group_size > 0) return contract(builder_.laid_out(panels(0, columns_, lanes_), panel_order()), lanes_);
    if (columns_ <= costs_.narrow_columns) return as_sums();
    if (std::optional<NarrowWeight> narrow =
            product_.reads_windows ? std::nullopt : find_narrow(builder_, right, product_.row_rank)) {
      const NodeId decoded = lower_decoding_product(builder_, target_, product_, std::move(*narrow));
      if (decoded != kNoNode) return decoded;
    }
    const bool is_fixed = builder_.is_constant(right);
    if (!is_fixed && rows_sharing_ * product_.uses == 1 && is_widened_weight(right)) return as_sums();
    if (!is_fixed && depth_ >= costs_.long_depth && product(rows_) * columns_ <= costs_.few_product_results &&
        !product_.reads_windows) {
      if (const NodeId parted = in_parts(); parted != kNoNode) return parted;
    }
    if (is_fixed || builder_.adjoins(right, shape_.size())) return as_tiles();
    if (suits_transposing()) return transposed();
    if (extra_cycles_of_dots() < costs_.cycles_to_pack) return contract(right, 0);
    return rows_sharing_ * product_.uses <= costs_.too_few_rows_to_pack ? as_sums() : as_tiles();
  }

 private:
  // Such as the cast of a weight that is not frozen. A sum takes that in, where a product would need it stored.
  bool is_widened_weight(NodeId id) const {
    const Graph& graph = builder_.graph;
    const int64_t count = graph[graph.base_of(id)].count();
    const auto is_whole = [&](NodeId operand) {
      return !graph[operand].is_fill() && graph[graph.base_of(operand)].count() == count;
    };
    for (id = graph.base_of(id); count >= costs_.least_narrow_weight && is_elementwise(graph[id].prim);) {
      const auto* const next = std::ranges::find_if(graph[id].operands, is_whole);
      if (next == graph[id].operands.end()) break;
      id = graph.base_of(*next);
      if (size_of(graph[id].dtype) < size_of(dtype_)) return true;
    }
    return false;
  }

  // The outermost axis of the depth gives up a factor, which becomes a batch.
  NodeId in_parts() {
    size_t axis = product_.row_rank;
    while (shape_[axis] == 1) ++axis;
    int64_t parts = 1;
    for (int64_t count = 2; count <= costs_.most_product_parts; ++count) {
      if (shape_[axis] % count == 0 && (count % 2 == 0 || parts % 2 == 1)) parts = count;
    }
    if (parts == 1) return kNoNode;
    const auto cut = [&](NodeId operand) {
      Dims shape = builder_[operand].shape;
      Dims strides = contiguous_strides(shape);
      shape[axis] /= parts;
      return builder_.view(operand, joined({parts}, shape), {joined({shape[axis] * strides[axis]}, strides)});
    };
    const NodeId sums = lower_product(
        builder_, target_,
        {cut(product_.left), cut(product_.right), product_.row_rank + 1, product_.uses, false, product_.padded});
    return builder_.reduction(Prim::ReduceSum, first_axis_last(sums), product_.row_rank + 1);
  }

  NodeId first_axis_last(NodeId id) {
    Dims order = all_axes(builder_[id].shape.size());
    std::rotate(order.begin(), order.begin() + 1, order.end());
    return builder_.permute(id, order);
  }

  static double real(int64_t count) { return static_cast<double>(count); }

  // How much longer tiles take for this many columns than full ones would.
  double waste_of_tiles(int64_t columns, int64_t width) const {
    return real(round_up(columns, width)) / real(columns) * (columns <= lanes_ ? costs_.narrow_tile_penalty : 1);
  }

  // This and the next are for each element of the right operand, and beside packing that for tiles.
  // Dot tiles need no packing, but load more, and have to add up their lanes.
  double extra_cycles_of_dots() const {
    const size_t last = shape_.size() - 1;
    if (!builder_.adjoins(product_.left, last) || !builder_.adjoins(product_.right, last) || shape_[last] < lanes_) {
      return INFINITY;
    }
    const double dots = costs_.dot_load_penalty * real(round_up(shape_[last], lanes_)) / real(shape_[last]) +
                        costs_.dot_fold_steps * lanes_ / real(depth_);
    return real(rows_sharing_ * product_.uses) / (2 * lanes_) * (dots - waste_of_tiles(columns_, lanes_));
  }

  // With the sides exchanged, a large right operand is read where it lies. The few rows are packed in its place, and
  // the result may have to be turned back.
  bool suits_transposing() const {
    const int64_t rows = rows_sharing_;
    if (!product_.is_matmul || rows != product(rows_) || rows < lanes_ ||
        !builder_.adjoins(product_.right, shape_.size() - 1) || columns_ < costs_.least_columns_per_row * rows) {
      return false;
    }
    const int64_t width = int64_t{lanes_} * choose_tile_vectors(target_, dtype_, 0, rows, false);
    const double cycles =
        real(rows * product_.uses) * (costs_.cycles_to_pack * (1 / real(columns_) + 1 / real(depth_)) +
                                      (waste_of_tiles(rows, width) - 1) / (2 * lanes_));
    return cycles < std::min(costs_.cycles_to_pack, extra_cycles_of_dots());
  }

  NodeId transposed() {
    const NodeId left = builder_.permute(builder_.reshape(product_.right, {depth_, columns_}), {1, 0});
    const NodeId right = builder_.permute(builder_.reshape(product_.left, {1, rows_sharing_, depth_}), {0, 2, 1});
    const NodeId result = ProductLowering(builder_, target_, {left, right, 1}).as_tiles();
    return builder_.reshape(builder_.permute(result, {1, 0}), joined(rows_, {columns_}));
  }

  // Whether a panel that is read where it lies stays in the cache. Rows that are a power of two apart crowd into few
  // of its sets.
  bool has_small_panels(int64_t width) const {
    constexpr int64_t kPage = 4096;
    const int64_t pitch = builder_.graph.map_of(product_.right).strides[shape_.size() - 1] * size_of(dtype_);
    return depth_ * width <= costs_.small_panel &&
           shape_.back() * std::min(pitch & -pitch, kPage) <= costs_.cache_bytes / 2;
  }

  NodeId as_sums() {
    const auto column_axis = std::ssize(shape_);
    NodeId right = product_.right;
    // Both operands should be contiguous along the same axis.
    if (rows_sharing_ > costs_.too_few_rows_to_pack || builder_.is_constant(right)) {
      const Dims order = axes_by_stride(shape_, builder_.graph.map_of(product_.left).strides);
      right = builder_.laid_out(right, joined({column_axis}, order));
    }
    // Columns go outermost, so that each is read once for all rows.
    const Dims all = joined({columns_}, shape_);
    right = builder_.broadcast(builder_.permute(right, joined({column_axis}, all_axes(shape_.size()))), all);
    const NodeId left = builder_.broadcast(builder_.reshape(product_.left, joined({1}, shape_)), all);
    return first_axis_last(builder_.reduction(Prim::ReduceSum, builder_.elementwise(Prim::Mul, dtype_, {left, right}),
                                              product_.row_rank + 1));
  }

  // A large left operand whose rows adjoin, as in a weight's gradient, would cost a new cache line in every step.
  bool suits_turning_left() const {
    const Node& left = builder_[product_.left];
    return product_.is_matmul && columns_ >= costs_.columns_worth_turning &&
           builder_.adjoins(product_.left, shape_.size() - 2) && 2 * left.bytes() > costs_.cache_bytes &&
           builder_[builder_.graph.base_of(product_.left)].count() >= left.count() &&
           shape_[shape_.size() - 2] * size_of(dtype_) > costs_.widest_unturned_bytes;
  }

  NodeId as_tiles() {
    NodeId right = product_.right;
    const bool is_fixed = builder_.is_constant(right);
    const bool is_picked = product_.reads_windows;
    int64_t vectors =
        choose_tile_vectors(target_, dtype_, is_picked ? rows_sharing_ : 0, columns_, is_fixed || is_picked);
    // Windows are read where they lie, which takes a whole panel of them.
    if (is_picked) vectors = std::clamp<int64_t>(columns_ / lanes_, 1, vectors);
    const int64_t width = vectors * lanes_;
    if (suits_turning_left()) product_.left = builder_.laid_out(product_.left, all_axes(shape_.size()));
    const bool stays = !is_fixed && builder_.adjoins(right, shape_.size()) && columns_ >= width &&
                       (product_.reads_windows || rows_sharing_ * product_.uses < costs_.rows_worth_packing ||
                        has_small_panels(width));
    if (stays) return contract(right, width);
    const Dims order = panel_order();
    // Padding all of a large operand would be a second pass over it.
    const int64_t whole = columns_ - columns_ % width;
    if (is_fixed || whole == columns_ || whole == 0 || builder_[right].bytes() < costs_.least_link_bytes) {
      return contract(builder_.laid_out(panels(0, columns_, width), order), width);
    }
    const NodeIds parts{builder_.permute(panels(0, whole, width), order),
                        builder_.permute(panels(whole, columns_, width), order)};
    return contract(builder_.permute(builder_.concat(parts, std::ssize(rows_)), inverse_permutation(order)), width);
  }

  // How the axes of [rows..., depth..., panels, width] lie in memory.
  Dims panel_order() const {
    Dims order = all_axes(shape_.size() + 2);
    order.erase_at(shape_.size());
    order.insert_at(product_.row_rank, std::ssize(shape_));
    return order;
  }

  // Those columns of the right operand, filled out with zeros, as [rows..., depth..., panels, width].
  NodeId panels(int64_t begin, int64_t end, int64_t width) {
    Dims shape = builder_[product_.right].shape;
    const Dims strides = contiguous_strides(shape);
    shape.back() = end - begin;
    Dims filler(shape.size());
    filler.back() = round_up(end - begin, width) - (end - begin);
    const NodeId part = builder_.view(product_.right, shape, {strides, begin});
    shape.back() = ceil_div(end - begin, width);
    shape.push_back(width);
    return builder_.reshape(builder_.in_memory(builder_.pad(part, Dims(filler.size()), filler, 0)), shape);
  }

  NodeId contract(NodeId right, int64_t width) {
    const Dims shape = builder_[right].shape;
    right = builder_.broadcast(builder_.in_memory(right), joined(rows_, shape.slice(rows_.size(), shape.size())));
    NodeIds operands{builder_.in_memory(product_.left), right};
    // Padding can be left out of the right operand of tiles, or the left one of dot products (margins.h).
    const int padded = product_.padded == (width == 0 ? 0 : 1) ? product_.padded : -1;
    if (padded >= 0) {
      operands.push_back(builder_.reduction(Prim::ReduceSum, builder_.graph.base_of(operands[1 - padded]), 0));
    }
    return builder_.add(
        {Prim::Contract, dtype_, joined(rows_, {columns_}), operands, Contraction{width, padded, product_.group_size}});
  }

  PlanBuilder& builder_;
  const Target& target_;
  const CostModel& costs_ = target_.costs;
  Product product_;
  DType dtype_;
  int lanes_;
  Dims shape_;  // of the left operand
  Dims rows_;
  int64_t depth_;
  int64_t columns_;
  int64_t rows_sharing_ = 1;
};

}  // namespace

NodeId lower_product(PlanBuilder& builder, const Target& target, const Product& product) {
  return ProductLowering(builder, target, product).run();
}

NodeId lower_matmul(PlanBuilder& builder, const Target& target, NodeId left, NodeId right, int64_t uses) {
  Dims shape = builder[right].shape;
  const size_t row_rank = shape.size() - 1;
  shape.insert_at(row_rank - 1, 1);
  const DotOperand operand =
      is_integer(builder[left].dtype) ? as_dot_operand(builder, left, target.dot_operand) : DotOperand{left, 0};
  return lower_product(builder, target,
                       {.left = operand.node,
                        .right = builder.reshape(right, shape),
                        .row_rank = row_rank,
                        .uses = uses,
                        .is_matmul = true,
                        .shift = operand.shift});
}

}  // namespace rl
