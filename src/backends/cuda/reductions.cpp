// The parts are cut so that neighbouring threads still read neighbouring memory:
//
//   x[8, 1000000].sum(1)     along rows: as [8, parts, 1000000 / parts], so each part is a run of a row
//   x[1000000, 8].sum(0)     across rows: as [1000000 / parts, parts * 8], so each part has every parts-th row
#include "backends/cuda/reductions.h"

#include <numeric>
#include <utility>

#include "backends/cuda/kernel.h"

namespace rl::cuda {
namespace {

class Splitter {
 public:
  Splitter(PlanBuilder& builder, Prim prim, NodeId source, size_t kept_axes, const CostModel& costs)
      : builder_(builder), prim_(prim), source_(source), kept_axes_(kept_axes), costs_(costs) {}

  NodeId run() {
    const int64_t wanted = wanted_parts();
    if (wanted < costs_.fewest_reduction_parts) return builder_.reduce(prim_, source_, kept_axes_);
    // Whole axes count parts, from the outermost or the innermost, and one axis is cut.
    Dims axes = all_axes(shape_.size()).slice(kept_axes_, shape_.size());
    if (is_across_) std::ranges::reverse(axes);
    Dims counts(shape_.size());
    std::ranges::fill(counts, 1);
    for (const int64_t axis : axes) {
      const int64_t most = std::min(wanted / product(counts), shape_[axis]);
      counts[axis] = most;
      while (!divides(counts[axis], axis)) --counts[axis];
      if (counts[axis] == shape_[axis]) continue;
      if (axis == axes[0] && 4 * counts[axis] < most) return finish(with_remainder(counts, axis, most));
      break;
    }
    return product(counts) == 1 ? builder_.reduce(prim_, source_, kept_axes_) : finish(partial(shape_, counts, 0));
  }

 private:
  // Runs of a row stay whole vectors.
  bool divides(int64_t count, int64_t axis) const {
    const int64_t size = shape_[axis];
    const int64_t lanes = !is_across_ && axis + 1 == std::ssize(shape_) ? std::gcd(size, kLanes) : 1;
    return size / lanes % count == 0;
  }

  bool lies_across() const {
    const Dims strides = builder_.graph.map_of(source_).strides;
    const auto least = [&](size_t first, size_t end) {
      int64_t found = INT64_MAX;
      for (size_t axis = first; axis < end; ++axis) {
        if (shape_[axis] > 1 && strides[axis] != 0) found = std::min(found, std::abs(strides[axis]));
      }
      return found;
    };
    return least(0, kept_axes_) < least(kept_axes_, shape_.size());
  }

  int64_t wanted_parts() const {
    const int64_t rows = product(kept_);
    const int64_t length = product(shape_) / rows;
    const int64_t team = costs_.largest_team / (is_across_ ? kWarp : 1);
    const int64_t steps = is_across_ ? costs_.fewest_steps_in_part : costs_.fewest_steps_in_part * 2;
    // A second launch takes longer than a small reduction does.
    if (length <= team * steps * costs_.fewest_reduction_parts) return 1;
    return std::min(ceil_div(costs_.threads_to_fill * 2, rows * team), length / (team * steps));
  }

  // Reduces a block of the source, of which each axis is cut into so many parts. Gives [kept..., parts].
  NodeId partial(const Dims& block, const Dims& counts, int64_t offset) {
    const Dims strides = contiguous_strides(shape_);
    std::pair<Dims, Dims> parts;
    std::pair<Dims, Dims> within;
    for (size_t axis = kept_axes_; axis < block.size(); ++axis) {
      const int64_t run = block[axis] / counts[axis];
      parts.first.push_back(counts[axis]);
      parts.second.push_back(strides[axis] * (is_across_ ? 1 : run));
      within.first.push_back(run);
      within.second.push_back(strides[axis] * (is_across_ ? counts[axis] : 1));
    }
    const auto arranged = [&](const Dims& kept, const Dims& of_parts, const Dims& rest) {
      return joined(is_across_ ? joined(of_parts, kept) : joined(kept, of_parts), rest);
    };
    const NodeId cut = builder_.view(source_, arranged(kept_, parts.first, within.first),
                                     {arranged(strides.slice(0, kept_axes_), parts.second, within.second), offset});
    const NodeId reduced = builder_.reduce(prim_, cut, block.size());
    const int64_t count = product(counts);
    if (!is_across_) return builder_.reshape(reduced, joined(kept_, {count}));
    return builder_.view(reduced, joined(kept_, {count}), {joined(contiguous_strides(kept_), {product(kept_)})});
  }

  // For a length with no useful divisor. What is left over is one more part.
  NodeId with_remainder(Dims counts, int64_t axis, int64_t most) {
    Dims block = shape_;
    const int64_t run = shape_[axis] / most;
    counts[axis] = most;
    block[axis] = most * (run > kLanes ? run / kLanes * kLanes : run);
    const NodeId main = partial(block, counts, 0);
    const int64_t done = std::exchange(block[axis], shape_[axis] - block[axis]);
    counts[axis] = 1;
    if (block[axis] == 0) return main;
    return builder_.concat({main, partial(block, counts, done * contiguous_strides(shape_)[axis])},
                           static_cast<int64_t>(kept_axes_));
  }

  NodeId finish(NodeId parts) { return Splitter(builder_, prim_, parts, kept_axes_, costs_).run(); }

  static constexpr int64_t kLanes = 8;

  PlanBuilder& builder_;
  Prim prim_;
  NodeId source_;
  size_t kept_axes_;
  const CostModel& costs_;
  Dims shape_ = builder_[source_].shape;
  Dims kept_ = shape_.slice(0, kept_axes_);
  bool is_across_ = lies_across();
};

}  // namespace

NodeId lower_reduction(PlanBuilder& builder, Prim prim, NodeId source, size_t kept_axes, const CostModel& costs) {
  const Dims shape = builder[source].shape;
  const Dims strides = builder.graph.map_of(source).strides;
  const Dims kept_order = axes_by_stride(shape.slice(0, kept_axes), strides.slice(0, kept_axes));
  Dims order = kept_order;
  for (const int64_t axis :
       axes_by_stride(shape.slice(kept_axes, shape.size()), strides.slice(kept_axes, shape.size()))) {
    order.push_back(static_cast<int64_t>(kept_axes) + axis);
  }
  const NodeId result = Splitter(builder, prim, builder.permute(source, order), kept_axes, costs).run();
  return builder.permute(result, inverse_permutation(kept_order));
}

}  // namespace rl::cuda
