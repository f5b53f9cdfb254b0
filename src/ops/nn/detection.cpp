// The operators of torchvision that its detectors need.
#include <cmath>
#include "graph/devices.h"
#include "ops/nn/grid_sample.h"
#include "ops/nn/layers.h"
#include "ops/tensor/creation.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

using Input = const Tensor&;

// Which boxes stay depends on which stayed before, so this runs on the data. Overlaps are taken in the boxes' own
// precision, since rounding decides at the threshold.
template <class Real>
std::vector<int64_t> surviving(Input sorted_boxes, double threshold) {
  struct Box {
    Real area() const { return (right - left) * (bottom - top); }
    Real left, top, right, bottom;
  };
  const auto* boxes = reinterpret_cast<const Box*>(sorted_boxes.data());
  std::vector<int64_t> kept;
  for (int64_t i = 0, count = sorted_boxes.size(0); i < count; ++i) {
    const auto suppresses = [&, b = boxes[i]](int64_t better) {
      const Box& a = boxes[better];
      const Real shared = std::max<Real>(0, std::min(a.right, b.right) - std::max(a.left, b.left)) *
                          std::max<Real>(0, std::min(a.bottom, b.bottom) - std::max(a.top, b.top));
      return shared / (a.area() + b.area() - shared) > threshold;
    };
    if (std::ranges::none_of(kept, suppresses)) kept.push_back(i);
  }
  return kept;
}

Tensor nms(Input boxes, Input scores, double threshold) {
  if (scores.rank() != 1 || boxes.sizes() != Dims{scores.size(0), 4} || boxes.dtype() != scores.dtype()) {
    fail("nms: expected boxes [N, 4] and scores [N] of one dtype, but got {}{} and {}{}", boxes.dtype(), boxes.sizes(),
         scores.dtype(), scores.sizes());
  }
  if (scores.numel() == 0) return iota(0);
  const Tensor order = argsort(scores, 0, true);
  const Tensor sorted = take_slices(real_input("nms", boxes), 0, order);
  const auto survivors = sorted.dtype() == DType::Float32 ? surviving<float> : surviving<double>;
  return take_slices(order, 0, index_vector(survivors(for_cpu_step(detach(sorted), "nms"), threshold)));
}

// The mean of a grid of samples in each bin of each region: [regions, rows, columns, samples down, samples across].
Tensor roi_align(Input x, Input regions, double scale, int64_t rows, int64_t columns, int64_t ratio, bool aligned) {
  if (x.rank() != 4 || regions.rank() != 2 || regions.size(1) != 5 || regions.dtype() != x.dtype()) {
    fail("roi_align: expected input [N, C, H, W] and rois [K, 5] of one dtype, but got {}{} and {}{}", x.dtype(),
         x.sizes(), regions.dtype(), regions.sizes());
  }
  const Dims shape{regions.size(0), x.size(1), rows, columns};
  if (check_shape(shape) == 0) return full(shape, 0, x.dtype());
  const auto field = [&](int64_t i) {
    return with_trailing_axes(select(detach(real_input("roi_align", regions)), 1, i), 4);
  };
  const auto taps_along = [&](int64_t axis, int64_t bins) {
    const int64_t size = x.size(axis + 2);
    const Tensor start = field(2 - axis) * scale - (aligned ? 0.5 : 0);
    const Tensor extent = field(4 - axis) * scale - (aligned ? 0.5 : 0) - start;
    const Tensor bin = (aligned ? extent : maximum(extent, 1)) / bins;
    // Without a ratio, a bin gets a sample for each pixel, so the widest decides the shape.
    const Tensor samples = ratio > 0 ? number(ratio) : unary(Prim::Ceil, bin);
    const int64_t most = ratio > 0 ? ratio : reduce(Prim::ReduceMax, samples, all_axes(5), false).item().to_int();
    const Tensor step = with_trailing_axes(cast(iota(std::max<int64_t>(most, 1)), bin.dtype()), 1 - axis);
    const Tensor count = cast(maximum(samples, 1), bin.dtype());
    const Tensor position = start + with_trailing_axes(iota(bins), 3 - axis) * bin + (step + 0.5) * bin / count;
    const Tensor inside = (position >= -1) & (position <= size) & (step < samples);
    const Tensor within = minimum(maximum(position, 0), size - 1);
    const Tensor before = cast(within, DType::Int64);
    const Tensor share = within - before;
    return std::vector<Tap>{{before, (1 - share) / count, inside},
                            {minimum(before + 1, size - 1), share / count, inside}};
  };
  const Tensor batch = checked_index({"roi_align", kRuntimeError}, cast(field(0), DType::Int64), 0, x.size(0));
  const Tensor means = sum_over(sum_taps(widened(x), batch, {taps_along(0, rows), taps_along(1, columns)}), {3, 4});
  return laid_out(cast(move_axis(means, -1, 1), x.dtype()), false);
}

// Samples the input where the offsets move each tap to, and takes the samples as the channels of a pointwise filter.
Tensor deform_conv2d(Input x, Input weight, Input offsets, Input mask, Input bias, int64_t stride_down,
                     int64_t stride_across, int64_t padding_down, int64_t padding_across, int64_t dilation_down,
                     int64_t dilation_across, int64_t groups, int64_t fields, bool has_mask) {
  constexpr std::string_view op = "deform_conv2d";
  check_rank(op, "the input", x, 4);
  const ConvGeometry geometry{
      {stride_down, stride_across}, {padding_down, padding_across}, {dilation_down, dilation_across}, groups};
  // Only the shape and the checks of the plain convolution are used.
  const Dims shape = convolve(detach(x), detach(weight), geometry).sizes();
  const int64_t count = weight.size(2) * weight.size(3);
  const auto fits = [&](Input given, int64_t each) {
    return given.dtype() == x.dtype() && given.sizes() == Dims{shape[0], fields * count * each, shape[2], shape[3]};
  };
  if (fields <= 0 || x.size(1) % fields != 0 || !fits(offsets, 2) || (has_mask && !fits(mask, 1))) {
    fail("{}: offset {} and mask {} do not fit weight {} and a result of shape {}", op, offsets.sizes(), mask.sizes(),
         weight.sizes(), shape);
  }
  // [images and fields, taps down, taps across, rows, columns]
  const Dims places{shape[0] * fields, weight.size(2), weight.size(3), shape[2], shape[3]};
  const Tensor moves = reshape(real_input(op, offsets), {places[0], count, 2, shape[2], shape[3]});
  std::vector<std::vector<Tap>> taps;
  for (const int64_t axis : {0, 1}) {
    const Tensor tap = with_trailing_axes(iota(places[1 + axis]) * geometry.dilations[axis], 3 - axis);
    const Tensor start = with_trailing_axes(iota(places[3 + axis]) * geometry.strides[axis], 1 - axis);
    const Tensor position = reshape(select(moves, 2, axis), places) + (start + tap - geometry.padding[axis]);
    taps.push_back(linear_taps(position, x.size(2 + axis)));
  }
  const Tensor images = reshape(widened(x), {places[0], x.size(1) / fields, x.size(2), x.size(3)});
  Tensor samples = sum_taps(images, with_trailing_axes(iota(places[0]), 4), taps);
  if (has_mask) samples = samples * unsqueeze(reshape(mask, places), -1);
  const Tensor patches = reshape(move_axis(samples, -1, 1), {shape[0], x.size(1) * count, shape[2], shape[3]});
  const Tensor filters = reshape(widened(weight), {shape[1], -1, 1, 1});
  const Tensor sums = convolve(patches, filters, {{1, 1}, {0, 0}, {1, 1}, groups});
  return laid_out(cast(sums + per_channel(bias, 4), x.dtype()), false);
}

const Operators operators{
    {"torchvision::deform_conv2d(Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, int stride_h, "
     "int stride_w, int pad_h, int pad_w, int dilation_h, int dilation_w, int groups, int offset_groups, "
     "bool use_mask) -> Tensor",
     deform_conv2d},
    {"torchvision::nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor", nms},
    {"torchvision::roi_align(Tensor input, Tensor rois, float spatial_scale, int pooled_height, int pooled_width, int "
     "sampling_ratio, bool aligned) -> Tensor",
     roi_align},
};

}  // namespace
}  // namespace rl
