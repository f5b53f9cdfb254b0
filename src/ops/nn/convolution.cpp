#include <numeric>

#include "ops/nn/layers.h"
#include "ops/tensor/rearranging.h"

namespace rl {
namespace {

using Input = const Tensor&;
using Setting = const Dims&;

ConvGeometry geometry_of(Input weight, Setting stride, Setting padding, Setting dilation, int64_t groups) {
  if (weight.rank() < 3) fail("convolution: weight {} must have at least 3 dimensions", weight.sizes());
  const size_t spatial = weight.rank() - 2;
  return {per_axis("convolution", "stride", stride, spatial), per_axis("convolution", "padding", padding, spatial),
          per_axis("convolution", "dilation", dilation, spatial), groups};
}

void check_parameters(Input x, Input weight, Input bias, int64_t filters) {
  for (const Tensor& parameter : {weight, bias}) {
    if (parameter && parameter.dtype() != x.dtype()) {
      fail("convolution: input is {}, but a parameter is {}; they must have the same dtype", x.dtype(),
           parameter.dtype());
    }
  }
  if (bias && bias.sizes() != Dims{filters}) {
    fail("convolution: weight {} needs a bias of shape [{}], not {}", weight.sizes(), filters, bias.sizes());
  }
}

Tensor finished(Input sums, Input x, Input weight, Input bias) {
  const Tensor result = bias ? widened(sums) + per_channel(widened(bias), sums.rank()) : sums;
  return laid_out(cast(result, x.dtype()), is_channels_last(x) || is_channels_last(weight));
}

Tensor convolve_with_bias(Input x, Input weight, Input bias, const ConvGeometry& geometry) {
  check_parameters(x, weight, bias, weight.size(0));
  return finished(convolve(as_factor(x), as_factor(weight), geometry), x, weight, bias);
}

Dims transposed_sizes(Input x, Input weight, const ConvGeometry& geometry, Setting extra) {
  if (x.rank() != weight.rank() || x.size(1) != weight.size(0) || geometry.groups <= 0 ||
      x.size(1) % geometry.groups != 0 || weight.numel() == 0) {
    fail("conv_transpose: input {} does not fit weight {} with groups={}", x.sizes(), weight.sizes(), geometry.groups);
  }
  Dims sizes;
  for (size_t i = 0; i < extra.size(); ++i) {
    const int64_t stride = geometry.strides[i];
    const int64_t dilation = geometry.dilations[i];
    if (std::min(stride, dilation) <= 0 || std::min(geometry.padding[i], extra[i]) < 0 ||
        extra[i] >= std::max(stride, dilation) || std::max({stride, dilation, geometry.padding[i]}) > INT32_MAX) {
      fail(
          "conv_transpose: stride {} and dilation {} must be positive, padding {} not negative, and output_padding {} "
          "less than the stride or the dilation",
          geometry.strides, geometry.dilations, geometry.padding, extra);
    }
    const int64_t reach =
        check_shape({x.sizes()[i + 2] - 1, stride}) + check_shape({weight.sizes()[i + 2] - 1, dilation}) + 1;
    sizes.push_back(reach - 2 * geometry.padding[i] + extra[i]);
    if (sizes.back() <= 0) fail("conv_transpose: padding {} leaves nothing of input {}", geometry.padding, x.sizes());
  }
  return sizes;
}

// Where the stride divides the kernel, the results whose places leave the same remainder by it use the same taps. So
// each such phase is a set of filters of one plain convolution, and the phases are interleaved afterwards.
Tensor spread_by_phases(Input x, Input weight, const ConvGeometry& geometry, Setting extra, Setting sizes) {
  const int64_t spatial = std::ssize(sizes);
  const int64_t groups = geometry.groups;
  const int64_t channels = weight.size(1) * groups;
  ConvGeometry plain{Dims(spatial, 1), Dims(spatial), geometry.dilations, groups};
  Dims crops = geometry.padding;
  // Becomes [phases..., in, out, taps...].
  Tensor filters = weight;
  for (int64_t i = 0; i < spatial; ++i) {
    const int64_t stride = geometry.strides[i];
    const int64_t axis = 2 * i + 2;
    const int64_t taps = filters.size(axis) / stride;
    filters =
        move_axis(reversed(view(filters, replace_axes(filters, axis, axis + 1, {taps, stride})), axis), axis + 1, i);
    const int64_t overhang = (taps - 1) * plain.dilations[i];
    const int64_t unneeded = std::clamp<int64_t>((crops[i] - extra[i]) / stride, 0, overhang);
    plain.padding[i] = overhang - unneeded;
    crops[i] -= unneeded * stride;
  }
  const Dims taps = filters.sizes().slice(spatial + 2, filters.rank());
  const int64_t phases = product(geometry.strides);
  Dims shape{groups * phases * weight.size(1), x.size(1) / groups};
  shape.append(taps);
  filters =
      permute(reshape(filters, {phases, groups, x.size(1) / groups, weight.size(1), product(taps)}), {1, 0, 3, 2, 4});
  Tensor result = convolve(x, reshape(filters, shape), plain);

  Dims parts = geometry.strides;
  parts.insert_at(0, groups);
  parts.push_back(weight.size(1));
  Dims order{0, 1, spatial + 2};
  Dims whole{x.size(0), channels};
  for (int64_t i = 0; i < spatial; ++i) {
    order.append({spatial + 3 + i, 2 + i});
    whole.push_back(result.size(i + 2) * geometry.strides[i]);
  }
  result = reshape(permute(view(result, replace_axes(result, 1, 2, parts)), order), whole);
  for (int64_t i = 0; i < spatial; ++i) {
    const int64_t end = crops[i] + sizes[i];
    if (end > whole[i + 2]) result = pad_axis(result, i + 2, 0, end - whole[i + 2]);
    result = slice(result, i + 2, crops[i], end);
  }
  return result;
}

// Adds `terms`, which are [N, places..., taps..., channels...], to the elements of `sums` that the taps reach from each
// place. Neighbouring taps that reach no element twice go together.
void add_taps(Input sums, Input terms, const ConvGeometry& geometry, int64_t done) {
  const int64_t spatial = std::ssize(geometry.strides);
  if (done == spatial) {
    assign(sums, sums + terms);
    return;
  }
  const int64_t stride = geometry.strides[done];
  const int64_t dilation = geometry.dilations[done];
  const int64_t run = stride / std::gcd(stride, dilation);
  const int64_t axis = 1 + spatial + done;
  for (int64_t tap = 0; tap < terms.size(axis); tap += run) {
    const Tensor some = slice(terms, axis, tap, tap + run);
    const Tensor reached =
        windows(slice(sums, 1 + done, tap * dilation, INT64_MAX), 1 + done, some.size(axis), stride, dilation);
    add_taps(move_axis(slice(reached, 1 + done, 0, terms.size(1 + done)), -1, axis), some, geometry, done + 1);
  }
}

// One product gives the term of each tap at each place, and the terms that meet are added.
Tensor spread_by_taps(Input x, Input weight, const ConvGeometry& geometry, Setting sizes) {
  const int64_t spatial = std::ssize(sizes);
  const int64_t groups = geometry.groups;
  const int64_t depth = x.size(1) / groups;
  const Dims places = x.sizes().slice(2, x.rank());
  const Tensor rows = transpose(reshape(x, {x.size(0), groups, depth, product(places)}), 2, 3);
  const Tensor columns = reshape(move_axis(weight, 1, -1), {groups, depth, -1});
  Dims shape{x.size(0), groups};
  shape.append(places);
  shape.append(weight.sizes().slice(2, weight.rank()));
  shape.push_back(weight.size(1));
  Dims padded{x.size(0)};
  for (int64_t i = 0; i < spatial; ++i) padded.push_back(sizes[i] + 2 * geometry.padding[i]);
  padded.append({groups, weight.size(1)});
  Tensor sums = full(padded, 0, x.dtype());
  add_taps(sums, move_axis(reshape(batched_matmul(rows, columns), shape), 1, -2), geometry, 0);
  for (int64_t i = 0; i < spatial; ++i) sums = slice(sums, i + 1, geometry.padding[i], geometry.padding[i] + sizes[i]);
  return move_axis(flatten(sums, -2), -1, 1);
}

// Neither way multiplies by zeros between the input's elements.
Tensor convolve_transposed(Input x, Input weight, Input bias, const ConvGeometry& geometry, Setting extra) {
  const Dims sizes = transposed_sizes(x, weight, geometry, extra);
  check_parameters(x, weight, bias, weight.size(1) * geometry.groups);
  bool has_phases = true;
  for (int64_t i = 0; i < std::ssize(sizes); ++i) {
    const int64_t stride = geometry.strides[i];
    has_phases &= stride == 1 || (geometry.dilations[i] == 1 && weight.size(i + 2) % stride == 0);
  }
  const Tensor sums = has_phases ? widened(spread_by_phases(as_factor(x), as_factor(weight), geometry, extra, sizes))
                                 : spread_by_taps(widened(x), widened(weight), geometry, sizes);
  return finished(sums, x, weight, bias);
}

Tensor convolution(Input x, Input weight, Input bias, Setting stride, Setting padding, Setting dilation,
                   bool transposed, Setting extra, int64_t groups) {
  const ConvGeometry geometry = geometry_of(weight, stride, padding, dilation, groups);
  if (!transposed) return convolve_with_bias(x, weight, bias, geometry);
  return convolve_transposed(x, weight, bias, geometry,
                             per_axis("convolution", "output_padding", extra, weight.rank() - 2));
}

template <int64_t spatial>
Tensor conv_transpose(Input x, Input weight, Input bias, Setting stride, Setting padding, Setting extra, int64_t groups,
                      Setting dilation) {
  check_spatial_rank("conv_transpose", x, spatial);
  check_rank("conv_transpose", "weight", weight, spatial + 2);
  const bool batched = x.rank() == spatial + 2;
  const Tensor result =
      convolution(batched ? x : unsqueeze(x, 0), weight, bias, stride, padding, dilation, true, extra, groups);
  return batched ? result : select(result, 0, 0);
}

// Pads so that the result is as large as the input. Where that takes an odd amount, the far edge gets more.
Tensor convolve_same(Input x, Input weight, Input bias, ConvGeometry geometry) {
  Dims extra(x.rank());
  for (size_t i = 0; i < geometry.strides.size(); ++i) {
    if (geometry.strides[i] != 1) fail("padding='same' is not supported for a stride of {}", geometry.strides);
    int64_t total = 0;
    if (__builtin_mul_overflow(geometry.dilations[i], weight.sizes()[i + 2] - 1, &total)) {
      fail("convolution: dilation {} is too large", geometry.dilations);
    }
    geometry.padding[i] = total / 2;
    extra[i + 2] = total % 2;
  }
  const Tensor padded = extra.contains(1) ? laid_out(pad(x, Dims(x.rank()), extra, 0), is_channels_last(x)) : x;
  return convolve_with_bias(padded, weight, bias, geometry);
}

Tensor conv(int64_t spatial, Input x, Input weight, Input bias, Setting stride, const Value& padding, Setting dilation,
            int64_t groups) {
  check_spatial_rank("conv", x, spatial);
  check_rank("convolution", "weight", weight, spatial + 2);
  if (x.rank() == spatial + 1) {
    return select(conv(spatial, unsqueeze(x, 0), weight, bias, stride, padding, dilation, groups), 0, 0);
  }
  const Dims edges = padding.is_str() ? Dims{0} : unbox(padding, As<Dims>());
  const ConvGeometry geometry = geometry_of(weight, stride, edges, dilation, groups);
  if (!padding.is_str() || padding.as_str() == "valid") return convolve_with_bias(x, weight, bias, geometry);
  if (padding.as_str() != "same") fail("padding must be 'same', 'valid' or numbers, not '{}'", padding.as_str());
  return convolve_same(x, weight, bias, geometry);
}

template <int64_t spatial>
Tensor conv_nd(Input x, Input weight, Input bias, Setting stride, const Value& padding, Setting dilation,
               int64_t groups) {
  return conv(spatial, x, weight, bias, stride, padding, dilation, groups);
}

Tensor conv_in_mode(Input x, Input weight, Input bias, Setting stride, const Value& padding, Setting dilation,
                    int64_t groups) {
  return conv(weight.rank() - 2, x, weight, bias, stride, padding, dilation, groups);
}

// The input is [time, batch, channels], and the weight [taps, in, out].
Tensor conv_tbc(Input x, Input weight, Input bias, int64_t padding) {
  const Tensor result =
      convolution(permute(x, {1, 2, 0}), permute(weight, {2, 1, 0}), bias, {1}, {padding}, {1}, false, {}, 1);
  return laid_out(permute(result, {2, 0, 1}), false);
}

const Operators operators{
    {"conv1d(Tensor input, Tensor weight, Tensor? bias=None, int[1] stride=[1], int[1] padding=[0], "
     "int[1] dilation=[1], int groups=1) -> Tensor",
     conv_nd<1>, OnComplex::Product},
    {"conv1d(Tensor input, Tensor weight, Tensor? bias=None, int[1] stride=[1], str padding='valid', "
     "int[1] dilation=[1], int groups=1) -> Tensor",
     conv_nd<1>, OnComplex::Product},
    {"conv2d(Tensor input, Tensor weight, Tensor? bias=None, int[2] stride=[1, 1], int[2] padding=[0, 0], "
     "int[2] dilation=[1, 1], int groups=1) -> Tensor",
     conv_nd<2>, OnComplex::Product},
    {"conv2d(Tensor input, Tensor weight, Tensor? bias=None, int[2] stride=[1, 1], str padding='valid', "
     "int[2] dilation=[1, 1], int groups=1) -> Tensor",
     conv_nd<2>, OnComplex::Product},
    {"conv3d(Tensor input, Tensor weight, Tensor? bias=None, int[3] stride=1, int[3] padding=0, "
     "int[3] dilation=1, int groups=1) -> Tensor",
     conv_nd<3>, OnComplex::Product},
    {"conv3d(Tensor input, Tensor weight, Tensor? bias=None, int[3] stride=1, str padding='valid', "
     "int[3] dilation=1, int groups=1) -> Tensor",
     conv_nd<3>, OnComplex::Product},
    {"convolution(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation, "
     "bool transposed, int[] output_padding, int groups) -> Tensor",
     convolution, OnComplex::Product},
    {"_convolution(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation, "
     "bool transposed, int[] output_padding, int groups, bool benchmark, bool deterministic, bool cudnn_enabled, "
     "bool allow_tf32=True) -> Tensor",
     convolution, OnComplex::Product},
    {"_convolution_mode(Tensor input, Tensor weight, Tensor? bias, int[] stride, str padding, int[] dilation, int "
     "groups) -> Tensor",
     conv_in_mode},
    {"conv_tbc(Tensor self, Tensor weight, Tensor bias, int pad=0) -> Tensor", conv_tbc},
    {"conv_transpose1d(Tensor input, Tensor weight, Tensor? bias=None, int[1] stride=1, int[1] padding=0, int[1] "
     "output_padding=0, int groups=1, int[1] dilation=1) -> Tensor",
     conv_transpose<1>, OnComplex::Product},
    {"conv_transpose2d(Tensor input, Tensor weight, Tensor? bias=None, int[2] stride=1, int[2] padding=0, int[2] "
     "output_padding=0, int groups=1, int[2] dilation=1) -> Tensor",
     conv_transpose<2>, OnComplex::Product},
    {"conv_transpose3d(Tensor input, Tensor weight, Tensor? bias=None, int[3] stride=1, int[3] padding=0, int[3] "
     "output_padding=0, int groups=1, int[3] dilation=1) -> Tensor",
     conv_transpose<3>, OnComplex::Product},
};

}  // namespace
}  // namespace rl
