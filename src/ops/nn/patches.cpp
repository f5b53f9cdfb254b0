// Operators that move elements between the channels and the pixels of images.
#include "ops/nn/layers.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/rearranging.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

using Input = const Tensor&;
using Setting = const Dims&;

// Copies x with the axes from `first` on split into `parts`, put in `order`, and merged to `sizes`.
Tensor rearranged(Input x, int64_t first, Setting parts, Setting order, Setting sizes) {
  Dims axes = all_axes(first);
  for (const int64_t axis : order) axes.push_back(first + axis);
  const Tensor moved = contiguous_copy(permute(view(x, replace_axes(x, first, x.rank(), parts)), axes));
  return laid_out(view(moved, replace_axes(x, first, x.rank(), sizes)), x.rank() == 4 && is_channels_last(x));
}

Tensor pixel_shuffle(Input x, int64_t factor) {
  if (x.rank() < 3 || factor <= 0 || x.size(-3) % check_shape({factor, factor}) != 0) {
    fail("pixel_shuffle: the square of the factor {} must divide the channels of shape {}", factor, x.sizes());
  }
  const int64_t channels = x.size(-3) / (factor * factor);
  return rearranged(x, x.rank() - 3, {channels, factor, factor, x.size(-2), x.size(-1)}, {0, 3, 1, 4, 2},
                    {channels, x.size(-2) * factor, x.size(-1) * factor});
}

Tensor pixel_unshuffle(Input x, int64_t factor) {
  if (x.rank() < 3 || factor <= 0 || x.size(-2) % factor != 0 || x.size(-1) % factor != 0) {
    fail("pixel_unshuffle: the factor {} must divide the height and the width of shape {}", factor, x.sizes());
  }
  const int64_t height = x.size(-2) / factor;
  const int64_t width = x.size(-1) / factor;
  return rearranged(x, x.rank() - 3, {x.size(-3), height, factor, width, factor}, {0, 2, 4, 1, 3},
                    {check_shape({x.size(-3), factor, factor}), height, width});
}

Tensor channel_shuffle(Input x, int64_t groups) {
  if (x.rank() < 3 || groups <= 0 || x.size(1) % groups != 0) {
    fail("channel_shuffle: the channels of shape {} cannot be divided into {} groups", x.sizes(), groups);
  }
  const Tensor shuffled = transpose(view(x, replace_axes(x, 1, 2, {groups, x.size(1) / groups})), 1, 2);
  return laid_out(view(contiguous_copy(shuffled), x.sizes()), is_channels_last(x));
}

// How many patches fit along the height and along the width.
Dims patch_counts(std::string_view op, Setting image, Setting kernel, Setting dilation, Setting padding,
                  Setting stride) {
  for (const Dims* setting : {&image, &kernel, &dilation, &padding, &stride}) {
    const auto valid = [&](int64_t value) { return value >= (setting == &padding ? 0 : 1) && value <= INT32_MAX; };
    if (setting->size() != 2 || !std::ranges::all_of(*setting, valid)) {
      fail("{}: size {}, kernel_size {}, dilation {} and stride {} must be positive pairs, and padding {} not negative",
           op, image, kernel, dilation, stride, padding);
    }
  }
  Dims counts;
  for (const size_t i : {0, 1}) {
    const int64_t room = image[i] + 2 * padding[i] - (kernel[i] - 1) * dilation[i] - 1;
    if (room < 0) {
      fail("{}: kernel_size {} does not fit an image of size {} with padding {}", op, kernel, image, padding);
    }
    counts.push_back(room / stride[i] + 1);
  }
  return counts;
}

Tensor im2col(Input x, Setting kernel, Setting dilation, Setting padding, Setting stride) {
  check_spatial_rank("unfold", x, 2);
  const Dims counts = patch_counts("unfold", {x.size(-2), x.size(-1)}, kernel, dilation, padding, stride);
  Dims edges(x.rank() - 2);
  edges.append(padding);
  Tensor patches = pad(x, edges, edges, 0);
  for (const int64_t i : {0, 1}) patches = windows(patches, x.rank() - 2 + i, kernel[i], stride[i], dilation[i]);
  const Tensor columns = contiguous_copy(move_axes(patches, {-2, -1}, {-4, -3}));
  return view(columns, replace_axes(x, x.rank() - 3, x.rank(), {x.size(-3) * product(kernel), product(counts)}));
}

// Adds up windows, given on the two last axes as [size, count], where they overlap. Each result gathers its own terms.
Tensor overlap_add(Input x, int64_t length, int64_t dilation, int64_t padding, int64_t stride) {
  const int64_t size = x.size(-2);
  const int64_t count = x.size(-1);
  const Tensor place = unsqueeze(iota(length) + padding, 1);
  const Tensor window =
      minimum(binary(Prim::Div, place, stride), count - 1) - iota(std::min((size - 1) * dilation / stride + 1, count));
  const Tensor offset = place - window * stride;
  const Tensor tap = binary(Prim::Div, offset, dilation);
  const Tensor covers = (window >= 0) & (tap < size) & eq(tap * dilation, offset);
  const Tensor terms = take_slices(flatten(x, -2), -1, where(covers, tap * count + window, 0));
  return sum_over(apply(Prim::Select, x.dtype(), {covers, terms, number(0)}), {-1});
}

Tensor col2im(Input x, Setting image, Setting kernel, Setting dilation, Setting padding, Setting stride) {
  const Dims counts = patch_counts("fold", image, kernel, dilation, padding, stride);
  if ((x.rank() != 2 && x.rank() != 3) || x.size(-2) == 0 || x.size(-2) % product(kernel) != 0 ||
      x.size(-1) != product(counts)) {
    fail("fold: input {} does not hold {} patches of size {}", x.sizes(), counts, kernel);
  }
  Tensor result =
      view(widened(x), replace_axes(x, x.rank() - 2, x.rank(),
                                    {x.size(-2) / product(kernel), kernel[0], kernel[1], counts[0], counts[1]}));
  result = overlap_add(move_axes(result, {-4, -2}, {-2, -1}), image[0], dilation[0], padding[0], stride[0]);
  result = overlap_add(move_axis(result, -1, -3), image[1], dilation[1], padding[1], stride[1]);
  return cast(result, x.dtype());
}

const Operators operators{
    {"pixel_shuffle(Tensor self, int upscale_factor) -> Tensor", pixel_shuffle, OnComplex::IntoParts},
    {"pixel_unshuffle(Tensor self, int downscale_factor) -> Tensor", pixel_unshuffle, OnComplex::IntoParts},
    {"channel_shuffle(Tensor self, int groups) -> Tensor", channel_shuffle, OnComplex::IntoParts},
    {"native_channel_shuffle(Tensor self, int groups) -> Tensor", channel_shuffle},
    {"im2col(Tensor self, int[2] kernel_size, int[2] dilation, int[2] padding, int[2] stride) -> Tensor", im2col,
     OnComplex::IntoParts},
    {"col2im(Tensor self, int[2] output_size, int[2] kernel_size, int[2] dilation, int[2] padding, int[2] stride) -> "
     "Tensor",
     col2im, OnComplex::IntoParts},
};

}  // namespace
}  // namespace rl
