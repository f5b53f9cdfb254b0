#include "ops/layers.h"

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

Tensor convolve_with_bias(Input x, Input weight, Input bias, const ConvGeometry& geometry) {
  for (const Tensor& parameter : {weight, bias}) {
    if (parameter && parameter.dtype() != x.dtype()) {
      fail("convolution: input is {}, but a parameter is {}; they must have the same dtype", x.dtype(),
           parameter.dtype());
    }
  }
  if (bias && bias.sizes() != Dims{weight.size(0)}) {
    fail("convolution: weight {} needs a bias of shape [{}], not {}", weight.sizes(), weight.size(0), bias.sizes());
  }
  Tensor result = convolve(widened(x), widened(weight), geometry);
  if (bias) result = result + per_channel(widened(bias), result.rank());
  return laid_out(cast(result, x.dtype()), is_channels_last(x) || is_channels_last(weight));
}

Tensor convolution(Input x, Input weight, Input bias, Setting stride, Setting padding, Setting dilation,
                   bool transposed, Setting /*output_padding*/, int64_t groups) {
  if (transposed) fail_as(kUnsupported, "transposed convolution is not supported");
  return convolve_with_bias(x, weight, bias, geometry_of(weight, stride, padding, dilation, groups));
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

const Operators operators{
    {"conv1d(Tensor input, Tensor weight, Tensor? bias=None, int[1] stride=[1], int[1] padding=[0], "
     "int[1] dilation=[1], int groups=1) -> Tensor",
     conv_nd<1>},
    {"conv1d(Tensor input, Tensor weight, Tensor? bias=None, int[1] stride=[1], str padding='valid', "
     "int[1] dilation=[1], int groups=1) -> Tensor",
     conv_nd<1>},
    {"conv2d(Tensor input, Tensor weight, Tensor? bias=None, int[2] stride=[1, 1], int[2] padding=[0, 0], "
     "int[2] dilation=[1, 1], int groups=1) -> Tensor",
     conv_nd<2>},
    {"conv2d(Tensor input, Tensor weight, Tensor? bias=None, int[2] stride=[1, 1], str padding='valid', "
     "int[2] dilation=[1, 1], int groups=1) -> Tensor",
     conv_nd<2>},
    {"conv3d(Tensor input, Tensor weight, Tensor? bias=None, int[3] stride=1, int[3] padding=0, "
     "int[3] dilation=1, int groups=1) -> Tensor",
     conv_nd<3>},
    {"conv3d(Tensor input, Tensor weight, Tensor? bias=None, int[3] stride=1, str padding='valid', "
     "int[3] dilation=1, int groups=1) -> Tensor",
     conv_nd<3>},
    {"convolution(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation, "
     "bool transposed, int[] output_padding, int groups) -> Tensor",
     convolution},
    {"_convolution(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation, "
     "bool transposed, int[] output_padding, int groups, bool benchmark, bool deterministic, bool cudnn_enabled, "
     "bool allow_tf32=True) -> Tensor",
     convolution},
};

}  // namespace
}  // namespace rl
