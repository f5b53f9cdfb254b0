// A list of padding holds two edges for the last axis, then two for the one before, and so on. Negative ones crop.
#include "ops/nn/layers.h"

namespace rl {
namespace {

using Input = const Tensor&;

enum class Border : uint8_t { Reflect, Replicate, Circular };

int64_t padded_axes(Input x, const Dims& edges) {
  if (edges.size() % 2 != 0 || edges.size() > 2 * x.sizes().size()) {
    fail("padding {} must hold two numbers each for some of the last dimensions of shape {}", edges, x.sizes());
  }
  return static_cast<int64_t>(edges.size()) / 2;
}

Tensor pad_constant(Input x, const Dims& edges, Scalar value) {
  Dims low(x.rank());
  Dims high(x.rank());
  for (int64_t i = padded_axes(x, edges); i-- > 0;) {
    low[x.rank() - 1 - i] = edges[2 * i];
    high[x.rank() - 1 - i] = edges[2 * i + 1];
  }
  const Tensor result = pad(x, low, high, value);
  // Mere cropping keeps the order of the axes, whatever it is.
  if (std::ranges::all_of(edges, [](int64_t edge) { return edge <= 0; })) {
    return copy_in_order(result, axes_by_stride(x.sizes(), x.strides()));
  }
  check_fits("pad", value, x.dtype());
  return laid_out(result, is_channels_last(x));
}

Tensor extend_axis(Input x, int64_t axis, int64_t low, int64_t high, Border border) {
  const int64_t size = x.size(axis);
  const int64_t widest = border == Border::Reflect ? size - 1 : border == Border::Circular ? size : kMaxElements;
  if (std::max(low, high) > widest || std::min(low, high) < -kMaxElements || size + low + high <= 0) {
    fail("padding of {} and {} does not fit dimension {} of shape {}", low, high, axis, x.sizes());
  }
  const auto crop = [&](Input whole) {
    return slice(whole, axis, std::max<int64_t>(-low, 0), whole.size(axis) + std::min<int64_t>(high, 0));
  };
  // A circle is closed after cropping, and the other borders are made before it.
  if (border == Border::Circular && std::min(low, high) < 0) {
    return extend_axis(crop(x), axis, std::max<int64_t>(low, 0), std::max<int64_t>(high, 0), border);
  }
  const auto margin = [&](int64_t width, bool before) {
    if (border == Border::Circular) return before ? slice(x, axis, size - width, size) : slice(x, axis, 0, width);
    if (border == Border::Reflect) {
      return reversed(before ? slice(x, axis, 1, width + 1) : slice(x, axis, size - 1 - width, size - 1), axis);
    }
    Dims shape = x.sizes();
    shape[axis] = width;
    return expand(before ? slice(x, axis, 0, 1) : slice(x, axis, size - 1, size), shape);
  };
  std::vector<Tensor> parts;
  if (low > 0) parts.push_back(margin(low, true));
  parts.push_back(x);
  if (high > 0) parts.push_back(margin(high, false));
  return crop(concat(parts, axis));
}

Tensor pad_border(Input x, const Dims& edges, Border border, int64_t spatial) {
  check_spatial_rank("pad", x, spatial);
  if (padded_axes(x, edges) != spatial) fail("padding {} must hold {} numbers", edges, 2 * spatial);
  if (x.sizes().slice(x.rank() - spatial - 1, x.rank()).contains(0)) {
    fail("pad: only the batch of input {} may be empty", x.sizes());
  }
  Tensor result = x;
  for (int64_t i = 0; i < spatial; ++i) {
    result = extend_axis(result, x.rank() - 1 - i, edges[2 * i], edges[2 * i + 1], border);
  }
  return laid_out(result, border != Border::Circular && x.rank() == spatial + 2 && is_channels_last(x));
}

template <Border border, int64_t spatial>
Tensor pad_nd(Input x, const Dims& edges) {
  return pad_border(x, edges, border, spatial);
}

Tensor pad_in_mode(Input x, const Dims& edges, const std::string& mode, std::optional<double> value) {
  if (mode == "constant") return pad_constant(x, edges, value.value_or(0));
  const int64_t spatial = padded_axes(x, edges);
  if (mode != "reflect" && mode != "replicate" && mode != "circular") {
    fail_as("NotImplementedError", "the mode of pad is 'constant', 'reflect', 'replicate' or 'circular', not '{}'",
            mode);
  }
  if (value.value_or(0) != 0) fail("padding mode '{}' does not take a value, but got {}", mode, *value);
  if (spatial < 1 || spatial > 3 || x.rank() - spatial < 1 || x.rank() - spatial > 2) {
    fail_as("NotImplementedError",
            "padding mode '{}' pads all but the first one or two dimensions, and at most three, "
            "so padding {} does not fit shape {}",
            mode, edges, x.sizes());
  }
  return pad_border(x, edges,
                    mode == "reflect"     ? Border::Reflect
                    : mode == "replicate" ? Border::Replicate
                                          : Border::Circular,
                    spatial);
}

const Operators operators{
    {"pad(Tensor self, int[] pad, str mode='constant', float? value=None) -> Tensor", pad_in_mode,
     OnComplex::IntoParts},
    {"constant_pad_nd(Tensor self, int[] pad, Scalar value=0) -> Tensor", pad_constant, OnComplex::IntoParts},
    {"reflection_pad1d(Tensor self, int[2] padding) -> Tensor", pad_nd<Border::Reflect, 1>, OnComplex::IntoParts},
    {"reflection_pad2d(Tensor self, int[4] padding) -> Tensor", pad_nd<Border::Reflect, 2>, OnComplex::IntoParts},
    {"reflection_pad3d(Tensor self, int[6] padding) -> Tensor", pad_nd<Border::Reflect, 3>, OnComplex::IntoParts},
    {"replication_pad1d(Tensor self, int[2] padding) -> Tensor", pad_nd<Border::Replicate, 1>, OnComplex::IntoParts},
    {"replication_pad2d(Tensor self, int[4] padding) -> Tensor", pad_nd<Border::Replicate, 2>, OnComplex::IntoParts},
    {"replication_pad3d(Tensor self, int[6] padding) -> Tensor", pad_nd<Border::Replicate, 3>, OnComplex::IntoParts},
};

}  // namespace
}  // namespace rl
