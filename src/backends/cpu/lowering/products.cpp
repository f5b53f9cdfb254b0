#include "backends/cpu/lowering/products.h"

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
    if (columns_ <= costs_.narrow_columns) return as_sums();
    const bool is_fixed = builder_.is_constant(right);
    if (!is_fixed && depth_ >= costs_.long_depth && product(rows_) * columns_ <= costs_.few_product_results &&
        !product_.reads_windows) {
      if (const NodeId parted = in_parts(); parted != kNoNode) return parted;
    }
    if (is_fixed || builder_.adjoins(right, shape_.size())) return as_tiles();
    if (suits_dot_tiles()) return contract(right, 0);
    return rows_sharing_ * product_.uses <= costs_.too_few_rows_to_pack ? as_sums() : as_tiles();
  }

 private:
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

  // Dot tiles need no packing, but load more, and have to add up their lanes.
  bool suits_dot_tiles() const {
    const size_t last = shape_.size() - 1;
    if (!builder_.adjoins(product_.left, last) || !builder_.adjoins(product_.right, last) || shape_[last] < lanes_) {
      return false;
    }
    const auto real = [](int64_t count) { return static_cast<double>(count); };
    const double dots = costs_.dot_load_penalty * real(round_up(shape_[last], lanes_)) / real(shape_[last]) +
                        costs_.dot_fold_steps * lanes_ / real(depth_);
    const double tiles =
        real(round_up(columns_, lanes_)) / real(columns_) * (columns_ <= lanes_ ? costs_.narrow_tile_penalty : 1);
    return real(rows_sharing_ * product_.uses) / (2 * lanes_) * (dots - tiles) < costs_.cycles_to_pack;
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

  NodeId as_tiles() {
    NodeId right = product_.right;
    const bool is_fixed = builder_.is_constant(right);
    const bool is_picked = product_.reads_windows;
    const int64_t width = int64_t{lanes_} * choose_tile_vectors(target_, dtype_, is_picked ? rows_sharing_ : 0,
                                                                columns_, is_fixed || is_picked);
    const bool stays = !is_fixed && builder_.adjoins(right, shape_.size()) && columns_ >= width &&
                       (product_.reads_windows || rows_sharing_ * product_.uses < costs_.rows_worth_packing ||
                        depth_ * width <= costs_.small_panel);
    if (stays) return contract(right, width);

    Dims shape = builder_[right].shape;
    Dims filler(shape.size());
    filler.back() = round_up(columns_, width) - columns_;
    right = builder_.in_memory(builder_.pad(right, Dims(shape.size()), filler, 0));
    shape.back() = ceil_div(columns_, width);
    shape.push_back(width);
    Dims order = all_axes(shape.size());
    order.erase_at(shape.size() - 2);
    order.insert_at(product_.row_rank, std::ssize(shape) - 2);
    return contract(builder_.laid_out(builder_.reshape(right, shape), order), width);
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
    return builder_.add({Prim::Contract, dtype_, joined(rows_, {columns_}), operands, Contraction{width, padded}});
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
  return lower_product(builder, target, {left, builder.reshape(right, shape), row_rank, uses});
}

}  // namespace rl
