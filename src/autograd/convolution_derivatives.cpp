// Both gradients of a convolution are convolutions themselves.
#include <array>
#include <numeric>

#include "autograd/derivatives.h"
#include "graph/gpu_primitives.h"
#include "graph/views.h"

namespace rl {
namespace {

using Input = const Tensor&;

Dims with_leading(const Dims& leading, const Dims& sizes, size_t skipped) {
  Dims shape = leading;
  shape.append(sizes.slice(skipped, sizes.size()));
  return shape;
}

// With an edge for each axis, which crops if it is negative. What both edges share is left to the convolution.
Tensor convolve_padded(Tensor x, Input taps, Dims low, Dims high, ConvGeometry geometry) {
  for (size_t axis = 2; axis < low.size(); ++axis) {
    const int64_t shared = geometry.padding[axis - 2] = std::max<int64_t>(std::min(low[axis], high[axis]), 0);
    low[axis] -= shared;
    high[axis] -= shared;
  }
  // Padding comes first, since cropping may take more than there is.
  for (const bool grows : {true, false}) {
    Dims before = low;
    Dims after = high;
    for (Dims* edges : {&before, &after}) {
      for (int64_t& edge : *edges) edge = (edge > 0) == grows ? edge : 0;
    }
    if (before != Dims(low.size()) || after != before) x = pad(x, before, after, 0);
  }
  return convolve(x, taps, geometry);
}

// The input's elements whose places leave the same remainder by the stride meet the same taps. So each such phase is a
// convolution of the gradient with those taps, reversed, and nothing is multiplied by zeros between the gradient's
// elements. With stride 2 and taps [a, b, c], for example, the even places get g * [c, a] and the odd ones g * [b].
class InputGradient {
 public:
  InputGradient(Input g, const Dims& sizes, const ConvGeometry& geometry) : g_(g), sizes_(sizes), geometry_(geometry) {}

  Tensor of(Input weight) const {
    const int64_t groups = geometry_.groups;
    const Tensor grouped = reshape(weight, with_leading({groups, weight.size(0) / groups}, weight.sizes(), 1));
    const Tensor taps =
        reshape(transpose(grouped, 1, 2), with_leading({sizes_[1], weight.size(0) / groups}, weight.sizes(), 2));
    Phase whole{taps, Dims(sizes_.size()), Dims(sizes_.size()), geometry_};
    whole.geometry.strides = Dims(geometry_.strides.size(), 1);
    Dims shape{sizes_[0]};
    for (int64_t axis = 2; axis < g_.rank(); ++axis) shape.push_back(runs_along(axis) * geometry_.strides[axis - 2]);
    shape.push_back(sizes_[1]);
    Tensor result = move_axis(reshape(interleaved(whole, 2), shape), -1, 1);
    for (int64_t axis = 2; axis < g_.rank(); ++axis) result = slice(result, axis, 0, sizes_[axis]);
    return contiguous_copy(result);
  }

 private:
  // As far as it has been chosen, axis by axis.
  struct Phase {
    Tensor taps;  // absent if none reaches it
    Dims low;
    Dims high;
    ConvGeometry geometry;
  };

  int64_t runs_along(int64_t axis) const { return ceil_div(sizes_[axis], geometry_.strides[axis - 2]); }

  Phase narrowed(Phase phase, int64_t axis, int64_t remainder) const {
    if (!phase.taps) return phase;
    const int64_t stride = geometry_.strides[axis - 2];
    const int64_t dilation = geometry_.dilations[axis - 2];
    const int64_t place = remainder + geometry_.padding[axis - 2];
    int64_t first = 0;
    while (first < phase.taps.size(axis) && (place - first * dilation) % stride != 0) ++first;
    if (first == phase.taps.size(axis)) return {};
    const int64_t shared = std::gcd(stride, dilation);
    phase.taps = reversed(slice(phase.taps, axis, first, INT64_MAX, stride / shared), axis);
    phase.geometry.dilations[axis - 2] = dilation / shared;
    const int64_t lead = (place - first * dilation) / stride;
    phase.low[axis] = (phase.taps.size(axis) - 1) * (dilation / shared) - lead;
    phase.high[axis] = runs_along(axis) + lead - g_.size(axis);
    return phase;
  }

  // As [batch, runs, remainder, runs, remainder, ..., channels], with one remainder for each of the earlier axes.
  Tensor interleaved(const Phase& phase, int64_t axis) const {
    if (axis == g_.rank() || !phase.taps) {
      Dims shape{sizes_[0]};
      for (int64_t i = 2; i < g_.rank(); ++i) shape.append({runs_along(i), i < axis ? 1 : geometry_.strides[i - 2]});
      shape.push_back(sizes_[1]);
      if (!phase.taps) return full(shape, 0, g_.dtype());
      return view(
          move_axis(convolve_padded(g_, contiguous_copy(phase.taps), phase.low, phase.high, phase.geometry), 1, -1),
          shape);
    }
    std::vector<Tensor> parts;
    for (int64_t remainder = 0; remainder < geometry_.strides[axis - 2]; ++remainder) {
      parts.push_back(interleaved(narrowed(phase, axis, remainder), axis + 1));
    }
    return parts.size() == 1 ? parts[0] : concat(parts, 2 * axis - 2);
  }

  const Tensor& g_;
  const Dims& sizes_;
  const ConvGeometry& geometry_;
};

// Windows that do not overlap, as a vision transformer's patches, would make a phase of each tap. One product serves.
Tensor gradient_of_patches(Input g, Input weight, const Dims& sizes, const ConvGeometry& geometry) {
  const int64_t spatial = g.rank() - 2;
  const Dims places = g.sizes().slice(2, g.rank());
  const Tensor rows = transpose(reshape(g, {g.size(0), geometry.groups, -1, product(places)}), 2, 3);
  const Tensor terms = batched_matmul(rows, reshape(weight, {geometry.groups, rows.size(3), -1}));
  Dims shape = with_leading(with_leading({g.size(0), geometry.groups}, places, 0), weight.sizes(), 1);
  Dims order{0, 1, spatial + 2};
  Dims whole = sizes;
  Dims low(sizes.size());
  Dims high(sizes.size());
  for (int64_t i = 0; i < spatial; ++i) {
    order.append({2 + i, spatial + 3 + i});
    whole[i + 2] = places[i] * geometry.strides[i];
    high[i + 2] = sizes[i + 2] - whole[i + 2];
  }
  return pad(reshape(permute(view(terms, shape), order), whole), low, high, 0);
}

Tensor input_gradient(Input g, Input weight, const Dims& sizes, ConvGeometry geometry) {
  constexpr int64_t kFewPhases = 8;
  const size_t spatial = geometry.strides.size();
  if (product(geometry.strides) > kFewPhases && weight.sizes().slice(2, weight.rank()) == geometry.strides &&
      geometry.dilations == Dims(spatial, 1) && geometry.padding == Dims(spatial)) {
    return gradient_of_patches(g, weight, sizes, geometry);
  }
  // A lone window has no use for more phases than there are elements.
  for (size_t i = 0; i < spatial; ++i) {
    if (g.sizes()[i + 2] == 1) geometry.strides[i] = 1;
  }
  return InputGradient(g, sizes, geometry).of(weight);
}

// With one filter for each channel, a tap's gradient is a plain sum of products. It is taken row by row first, so that
// all the taps are served while a row is in the cache.
Tensor depthwise_weight_gradient(Input g, Input x, const Dims& sizes, const ConvGeometry& geometry) {
  constexpr int64_t kShortestRow = 16;
  const Dims edges = with_leading({0, 0}, geometry.padding, 0);
  Tensor patches = pad(x, edges, edges, 0);
  Tensor factors = g;
  for (int64_t axis = 2; axis < g.rank(); ++axis) {
    patches = windows(patches, axis, sizes[axis], geometry.strides[axis - 2], geometry.dilations[axis - 2]);
    factors = unsqueeze(factors, -1);
  }
  Dims rest = with_leading({0}, all_axes(g.rank()), 2);
  Dims row;
  for (; !rest.empty() && product(permuted(g.sizes(), row)) < kShortestRow; rest.pop_back()) row.push_back(rest.back());
  const Tensor sums = reduce(Prim::ReduceSum, apply(Prim::Mul, compute_type(g.dtype()), {patches, factors}), row, true);
  return reshape(reduce(Prim::ReduceSum, sums, rest, false), sizes);
}

// A convolution of the input with the gradient, in which the batch is what is summed over.
Tensor weight_gradient(Input g, Input x, const Dims& sizes, const ConvGeometry& geometry) {
  const int64_t groups = geometry.groups;
  if (groups > 1 && sizes[0] == groups && sizes[1] == 1) {
    return depthwise_weight_gradient(g, x, sizes, geometry);
  }
  const int64_t batch = x.size(0);
  Tensor images = transpose(reshape(x, with_leading({batch, groups, sizes[1]}, x.sizes(), 2)), 0, 2);
  images = reshape(images, with_leading({sizes[1], groups * batch}, x.sizes(), 2));
  const Dims low = with_leading({0, 0}, geometry.padding, 0);
  Dims high = low;
  // What no window reached would give further taps.
  for (size_t axis = 2; axis < sizes.size(); ++axis) {
    high[axis] = (g.sizes()[axis] - 1) * geometry.strides[axis - 2] + (sizes[axis] - 1) * geometry.dilations[axis - 2] +
                 1 - low[axis] - x.sizes()[axis];
  }
  return transpose(convolve_padded(images, transpose(g, 0, 1), low, high,
                                   {geometry.dilations, geometry.padding, geometry.strides, groups}),
                   0, 1);
}

}  // namespace

Tensor derive_convolution(const Tensor& result, Input x, Input weight, const ConvGeometry& geometry) {
  if (!tracks({x, weight})) return result;
  return record(result, {x, weight},
                [geometry, sizes = std::array{x.sizes(), weight.sizes()}, images = save_for(x, weight),
                 taps = save_for(weight, x)](Input g, size_t input, Input) {
                  if (product(sizes[0]) == 0) return full(sizes[input], 0, g.dtype());
                  // A GPU's library has calls for these, but they record no history.
                  if (is_gpu(g.device()) && !grad_enabled() && g.numel() > 0) {
                    return call_vendor({input == 0 ? VendorCall::InputGradient : VendorCall::WeightGradient, geometry},
                                       g, (input == 0 ? taps : images).get(), sizes[input]);
                  }
                  return input == 0 ? input_gradient(g, taps.get(), sizes[0], geometry)
                                    : weight_gradient(g, images.get(), sizes[1], geometry);
                });
}

}  // namespace rl
