// The input is padded in memory, which makes its windows a View, and the convolution a product. Vectors run along the
// filters, or if those are too few to fill them, along several groups, the batch or the image's rows.

#include "backends/cpu/lowering/convolution.h"

#include "backends/cpu/lowering/narrow_products.h"
#include "backends/cpu/lowering/winograd.h"
#include "base/buffer.h"
#include "plan/layouts.h"

namespace rl {
namespace {

class ConvolutionLowering {
 public:
  ConvolutionLowering(PlanBuilder& builder, const Target& target, const Node& conv, bool stays_narrow = false,
                      int64_t shift = 0)
      : builder_(builder),
        target_(target),
        input_(conv.operands[0]),
        weight_(conv.operands[1]),
        shape_(conv.shape),
        geometry_(conv.get<ConvGeometry>()),
        lanes_(target.lanes(conv.dtype)),
        spatial_(all_axes(shape_.size()).slice(2, shape_.size())),
        pixels_(permuted(shape_, spatial_)),
        channels_(builder[weight_].shape[1]),
        filters_(shape_[1] / geometry_.groups),
        stays_narrow_(stays_narrow),
        shift_(shift),
        has_channels_first_(!stays_narrow && suits_channels_first()),
        depth_axes_(has_channels_first_ ? joined({1}, spatial_) : joined(spatial_, {1})),
        depth_(permuted(builder[weight_].shape, depth_axes_)) {}

  NodeId run() {
    const Dims channels_last = joined(joined({0}, spatial_), {1});
    if (stays_narrow_) return along_filters(channels_last);
    if (suits_groups()) return along_groups(channels_last);
    if (suits_rows()) return along_rows();
    if (has_channels_first_) return along_filters(all_axes(shape_.size()));
    // A weight's gradient is a convolution whose channels are the batch. The input follows the other operand's layout.
    if (!builder_.is_constant(weight_) && channels_ >= costs_.vectors_to_fill * lanes_ &&
        builder_.adjoins(weight_, 1)) {
      Dims order = axes_by_stride(builder_[weight_].shape, builder_.graph.map_of(weight_).strides);
      order.erase_at(std::ranges::find(order, 1) - order.begin());
      return along_filters(joined(order, {1}));
    }
    const bool fills_badly = shape_[1] % lanes_ != 0 && shape_[1] < costs_.vectors_to_fill * lanes_;
    const bool goes_on = builder_.adjoins(input_, 0) && shape_[1] <= costs_.vectors_of_batch * lanes_;
    return shape_[0] >= costs_.vectors_of_batch * lanes_ && (fills_badly || goes_on) ? along_batch()
                                                                                     : along_filters(channels_last);
  }

 private:
  // One of these groups would leave most of a vector empty, and whole ones can fill it.
  bool suits_groups() const {
    return channels_ == filters_ && channels_ > 1 && channels_ < lanes_ && lanes_ % channels_ == 0 &&
           shape_[1] % lanes_ == 0 && builder_[weight_].shape.back() <= costs_.shortest_depth_run;
  }

  // Few filters do too little with an image to repay turning its channels last and back, and a tile that is one vector
  // wide may wait for its loads. Small groups would leave most of each vector empty, and so repay turning them first.
  bool suits_rows() {
    if (geometry_.strides.back() != 1 || suits_groups()) return false;
    const int64_t length = shape_.back();
    const bool has_rows = builder_.adjoins(input_, shape_.size() - 1);
    if (filters_ <= costs_.few_filters && length >= costs_.vectors_to_fill * lanes_) {
      return has_rows || (geometry_.groups > 1 && channels_ > 1 && filters_ > 1);
    }
    return has_rows &&
           filters_ <= std::max(costs_.few_filters, geometry_.groups == 1 ? costs_.load_bound_filters : 0) &&
           length >= costs_.vectors_of_row * lanes_ && 8 * length >= 7 * round_up(length, lanes_);
  }

  // So it is for the weights' gradient, whose taps are a whole image: that of a strided convolution on a small batch,
  // where the channels are too few for a loop and the taps do not run on from them, and that of a depthwise one.
  bool suits_channels_first() {
    if (suits_rows()) return true;
    if (suits_groups()) return false;
    const int64_t taps = builder_[weight_].shape.back();
    if (builder_.is_constant(weight_) || taps <= costs_.shortest_depth_run) return false;
    if (geometry_.dilations.back() > 1 && channels_ < costs_.shortest_depth_run) return true;
    return filters_ <= costs_.few_filters && geometry_.groups > 1 && builder_.adjoins(weight_, shape_.size() - 1);
  }

  // As [batch, pixels..., groups, depth...], over an image whose axes lie in `order`.
  NodeId windows(const Dims& order) {
    const Dims edges = permuted(joined({0, 0}, geometry_.padding), order);
    Dims far_edges = edges;
    // A long run of a copy is filled out to whole cache lines, so that no vector straddles two.
    const int64_t run = builder_[input_].shape[order.back()];
    const int64_t line = Buffer::kAlignment / size_of(builder_[input_].dtype);
    if (edges != Dims(edges.size()) && run >= costs_.lines_worth_aligning * line) {
      far_edges.back() = round_up(run + 2 * edges.back(), line) - run - edges.back();
    }
    NodeId image = builder_.pad(builder_.permute(input_, order), edges, far_edges, 0);
    if (builder_[image].shape.back() > 1 && !builder_.adjoins(image, order.size() - 1)) image = builder_.copy(image);
    const Dims step = permuted(contiguous_strides(builder_[image].shape), inverse_permutation(order));
    Dims strides{step[0]};
    for (const int64_t axis : spatial_) strides.push_back(step[axis] * geometry_.strides[axis - 2]);
    strides.push_back(step[1] * channels_);
    for (const int64_t axis : depth_axes_) {
      strides.push_back(step[axis] * (axis == 1 ? 1 : geometry_.dilations[axis - 2]));
    }
    return builder_.view(image, joined(joined(joined({shape_[0]}, pixels_), {geometry_.groups}), depth_), {strides});
  }

  // As [groups, filters, depth...].
  NodeId grouped_weight() {
    return builder_.reshape(builder_.permute(weight_, joined({0}, depth_axes_)),
                            joined({geometry_.groups, filters_}, depth_));
  }

  NodeId with_axis_last(NodeId id, size_t axis) {
    Dims order = all_axes(builder_[id].shape.size());
    order.erase_at(axis);
    return builder_.permute(id, joined(order, {static_cast<int64_t>(axis)}));
  }

  NodeId with_leading_ones(NodeId id, size_t count) {
    return builder_.reshape(id, joined(Dims(count, 1), builder_[id].shape));
  }

  int if_padded(int operand) const {
    const auto is_much_padded = [&](int64_t axis) {
      return builder_[input_].shape[axis] <= costs_.most_inside_per_edge * geometry_.padding[axis - 2];
    };
    return !has_channels_first_ && std::ranges::any_of(spatial_, is_much_padded) ? operand : -1;
  }

  NodeId along_filters(const Dims& image_order) {
    const NodeId left = windows(image_order);
    const NodeId right = with_leading_ones(with_axis_last(grouped_weight(), 1), pixels_.size() + 1);
    const NodeId result = lower_product(
        builder_, target_,
        {.left = left, .right = right, .row_rank = pixels_.size() + 2, .padded = if_padded(0), .shift = shift_});
    return builder_.permute(builder_.reshape(result, joined(joined({shape_[0]}, pixels_), {shape_[1]})),
                            inverse_permutation(joined(joined({0}, spatial_), {1})));
  }

  NodeId along_groups(const Dims& channels_last) {
    const Dims rows = joined({shape_[0]}, pixels_);
    const NodeId all = windows(channels_last);
    Dims strides = contiguous_strides(builder_[all].shape);
    strides.erase_at(rows.size());
    const NodeId right = with_axis_last(builder_.permute(weight_, joined({0}, depth_axes_)), 0);
    const NodeId result = lower_product(builder_, target_,
                                        {.left = builder_.view(all, joined(rows, depth_), {strides}),
                                         .right = with_leading_ones(right, rows.size()),
                                         .row_rank = rows.size(),
                                         .group_size = static_cast<int>(channels_)});
    return builder_.permute(result, inverse_permutation(channels_last));
  }

  NodeId along_batch() {
    const Dims batch_last = joined(spatial_, {1, 0});
    NodeId right = with_axis_last(windows(batch_last), 0);
    Dims shape = builder_[right].shape;
    shape.insert_at(pixels_.size() + 1, 1);
    right = builder_.reshape(right, shape);
    const NodeId taps =
        with_leading_ones(builder_.laid_out(grouped_weight(), all_axes(depth_.size() + 2)), pixels_.size());
    const NodeId left = builder_.broadcast(taps, joined(joined(pixels_, {geometry_.groups, filters_}), depth_));
    const NodeId result = lower_product(
        builder_, target_,
        {.left = left, .right = right, .row_rank = pixels_.size() + 2, .reads_windows = true, .padded = if_padded(1)});
    return builder_.permute(builder_.reshape(result, joined(pixels_, {shape_[1], shape_[0]})),
                            inverse_permutation(batch_last));
  }

  // The product's rows are [batch, groups, rows of the image..., filters].
  NodeId along_rows() {
    const auto rank = std::ssize(shape_);
    const Dims lines = pixels_.slice(0, pixels_.size() - 1);
    const Dims ones(lines.size(), 1);
    const Dims leading = joined({0, rank - 1}, all_axes(rank - 2).slice(1, rank - 2));
    const Dims trailing = all_axes(rank + depth_.size()).slice(rank, rank + depth_.size());
    const Dims outer = joined({shape_[0], geometry_.groups}, lines);
    const NodeId image = builder_.permute(windows(all_axes(rank)), joined(joined(leading, trailing), {rank - 2}));
    const NodeId right = builder_.reshape(image, joined(joined(joined(outer, {1}), depth_), {shape_.back()}));
    const Dims filter = joined({filters_}, depth_);
    const NodeId taps = builder_.reshape(builder_.laid_out(grouped_weight(), all_axes(depth_.size() + 2)),
                                         joined(joined({1, geometry_.groups}, ones), filter));
    const NodeId result = lower_product(builder_, target_,
                                        {.left = builder_.broadcast(taps, joined(outer, filter)),
                                         .right = right,
                                         .row_rank = outer.size() + 1,
                                         .reads_windows = true});
    Dims order = all_axes(rank + 1);
    order.erase_at(rank - 1);
    order.insert_at(2, rank - 1);
    return builder_.reshape(builder_.laid_out(builder_.permute(result, order), all_axes(rank + 1)), shape_);
  }

  PlanBuilder& builder_;
  const Target& target_;
  const CostModel& costs_ = target_.costs;
  NodeId input_;
  NodeId weight_;
  Dims shape_;
  ConvGeometry geometry_;
  int64_t lanes_;
  Dims spatial_;  // the axes
  Dims pixels_;
  int64_t channels_;  // in a group
  int64_t filters_;
  bool stays_narrow_;        // the weight does, so it must be the right operand
  int64_t shift_;            // as in Product
  bool has_channels_first_;  // in the depth, which otherwise ends with them
  Dims depth_axes_;          // of the weights
  Dims depth_;
};

NodeId lower_integer_convolution(PlanBuilder& builder, const Target& target, Node conv) {
  // So many products of bytes add up exactly in float32.
  constexpr int64_t kLongestExactSum = 512;
  NodeId& input = conv.operands[0];
  NodeId& weight = conv.operands[1];
  ConvGeometry geometry = conv.get<ConvGeometry>();
  const int64_t groups = geometry.groups;
  const int64_t channels = builder[weight].shape[1];
  if (groups > 1 && conv.shape[1] / groups < target.lanes(conv.dtype) &&
      builder[weight].count() / conv.shape[1] <= kLongestExactSum) {
    conv.dtype = DType::Float32;
    for (NodeId& operand : conv.operands) operand = as_dot_operand(builder, operand, conv.dtype).node;
    const NodeId sums = ConvolutionLowering(builder, target, conv).run();
    return add_in_operands_layout(builder, {Prim::Cast, DType::Int32, conv.shape, {sums}});
  }
  // The padding is shifted like the rest.
  const Dims edges = joined({0, 0}, std::exchange(geometry.padding, Dims(geometry.padding.size())));
  if (edges != Dims(edges.size())) {
    Dims shape = builder[input].shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] += 2 * edges[axis];
    input =
        add_in_operands_layout(builder, {Prim::Pad, builder[input].dtype, shape, {input}, Padding{edges, edges, 0}});
  }
  conv.attributes = geometry;
  const auto [image, shift] = as_dot_operand(builder, input, target.dot_operand);
  input = image;
  if (target.dot_operand == DType::Int16) {
    if (const NodeId sums = lower_by_winograd(builder, target, conv); sums != kNoNode) return sums;
  }
  // Each group's channels are filled out to whole words, and so lie last.
  if (const int64_t missing = round_up(channels, 4 / size_of(target.dot_operand)) - channels; missing > 0) {
    const auto filled_out = [&](NodeId id, int64_t count) {
      const Dims order = joined(joined({0}, all_axes(edges.size()).slice(2, edges.size())), {1});
      Dims shape = permuted(builder[id].shape, order);
      shape.back() = count;
      Dims filler(shape.size() + 1);
      filler.back() = missing;
      id = builder.pad(builder.reshape(builder.permute(id, order), joined(shape, {channels})), Dims(filler.size()),
                       filler, 0);
      shape.back() *= channels + missing;
      return builder.permute(builder.reshape(id, shape), inverse_permutation(order));
    };
    input = filled_out(input, groups);
    weight = filled_out(weight, 1);
  }
  return ConvolutionLowering(builder, target, conv, true, shift).run();
}

bool has_narrow_weight(PlanBuilder& builder, const Target& target, const Node& conv) {
  const size_t rank = conv.shape.size();
  const NodeId weight = conv.operands[1];
  if (builder[weight].prim == Prim::Input ||
      conv.shape[1] / conv.get<ConvGeometry>().groups < target.lanes(conv.dtype)) {
    return false;
  }
  return find_narrow(builder, builder.permute(weight, joined(all_axes(rank).slice(2, rank), {1, 0})), 0).has_value();
}

}  // namespace

NodeId lower_convolution(PlanBuilder& builder, const Target& target, const Node& conv) {
  if (is_integer(conv.dtype)) return lower_integer_convolution(builder, target, conv);
  if (has_narrow_weight(builder, target, conv)) return ConvolutionLowering(builder, target, conv, true).run();
  const NodeId result = lower_by_winograd(builder, target, conv);
  return result != kNoNode ? result : ConvolutionLowering(builder, target, conv).run();
}

}  // namespace rl
