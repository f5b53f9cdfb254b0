// Linear layers and convolutions with packed weights. The codes are multiplied as they are, in int32, which is the form
// that the planner has kernels for. The zero points are taken off afterwards:
//
//   sum((x - x0) * (w - w0)) = sum(x * w) - x0 * sum(w - w0) - w0 * sum(x)
//
// The second sum is known when the weights are packed, and w0 is usually 0.
#include "ops/nn/layers.h"
#include "ops/python/python.h"
#include "ops/quantized/quantized.h"
#include "ops/tensor/rearranging.h"

namespace rl {
namespace {

using Input = const Tensor&;
using Layer = const PackedWeights&;

Tensor as_int32(Input codes) { return cast(codes, DType::Int32); }

// The codes of an input. The scale and the zero point are numbers, or tensors with no dimensions.
struct Factor {
  explicit Factor(const Quantized& x) : Factor(codes_of(x), number(x.scale()), number(x.zero_point())) {
    if (size_of(x.dtype()) != 1) fail("a quantized product takes codes of 8 bits, not {}", dtype_of(x));
    has_zero_point = x.zero_point() != 0;
  }
  Factor(Tensor codes, Tensor scale, Tensor zero_point)
      : codes(std::move(codes)), scale(std::move(scale)), zero_point(std::move(zero_point)) {}

  Tensor codes;
  Tensor scale;
  Tensor zero_point;
  bool has_zero_point = true;
};

Tensor to_bytes(Input steps, Input zero_point) {
  return cast(minimum(maximum(unary(Prim::Round, steps) + zero_point, 0), highest_code(DType::QUInt8)), DType::UInt8);
}

Factor dynamic_factor(Input x, bool reduces_range) {
  const ChosenRange range(x, DType::QUInt8, reduces_range);
  const Tensor scale = cast(range.scale, DType::Float32);
  return {to_bytes(x * (1 / scale), cast(range.zero_point, DType::Float32)), scale, as_int32(range.zero_point)};
}

// A product before it is scaled. Its vectors broadcast along the channels.
struct Sums {
  Tensor values() const { return bias ? multiply_add(sums, scales, bias) : sums * scales; }

  // It rounds where FBGEMM does, since in a deep network one code that differs soon changes many. A multiply-add would
  // miss a few in a million.
  Tensor quantized(const SharedQuantizer& quantizer, bool relu) const {
    return from_steps((bias ? sums + bias / scales : sums) * (scales / quantizer->scale), quantizer, relu);
  }

  Tensor sums;
  Tensor scales;
  Tensor bias;
};

// `products` has its channels on axis 1, or last if `rank` is 2. `totals` is sum(x), if the weights have zero points.
Sums corrected(Tensor products, Input totals, const Factor& x, Layer layer, int64_t rank) {
  const auto spread = [&](Input vector) { return vector ? per_channel(vector, rank) : vector; };
  if (x.has_zero_point) products = products - spread(layer.sums * x.zero_point);
  if (totals) products = products - totals * spread(layer.zero_points);
  return {cast(products, DType::Float32), spread(layer.scales * x.scale), spread(layer.bias)};
}

// ---- Linear layers

Tensor as_rows(Input x, Layer layer) {
  if (x.rank() == 0 || x.size(-1) != layer.weight.size(1)) {
    fail("linear: input {} does not fit the packed weight {}", x.sizes(), layer.weight.sizes());
  }
  return reshape(x, {x.numel() / x.size(-1), x.size(-1)});
}

Tensor from_rows(Input rows, Input x) { return view(rows, replace_axes(x, x.rank() - 1, x.rank(), {rows.size(1)})); }

Sums linear_sums(const Factor& x, Layer layer) {
  if (!is_quantized(layer.weight)) fail("a linear layer that is packed as float16 cannot take a quantized input");
  const Tensor rows = as_rows(x.codes, layer);
  const Tensor products = widening_matmul(rows, transpose(codes_of(layer.weight), 0, 1));
  const Tensor totals = layer.zero_points ? reduce(Prim::ReduceSum, as_int32(rows), {1}, true) : Tensor();
  return corrected(products, totals, x, layer, 2);
}

Tensor linear_values(const Quantized& x, Layer layer) { return from_rows(linear_sums(Factor(x), layer).values(), x); }

template <bool relu>
Tensor static_linear(const Quantized& x, Layer layer, double scale, int64_t zero_point) {
  const SharedQuantizer quantizer = x.rescaled(scale, zero_point);
  return from_codes(from_rows(linear_sums(Factor(x), layer).quantized(quantizer, relu), x), quantizer);
}

Tensor linear_leaky_relu(const Quantized& x, Layer layer, double scale, int64_t zero_point, double slope) {
  const Tensor values = linear_values(x, layer);
  return quantize(where(values > 0, values, values * slope), x.rescaled(scale, zero_point));
}

Tensor linear_tanh(const Quantized& x, Layer layer, double scale, int64_t zero_point) {
  return quantize(tanh(linear_values(x, layer)), x.rescaled(scale, zero_point));
}

Tensor linear_of_floats(Input x, double scale, int64_t zero_point, Layer layer) {
  return linear_values(Quantized(quantize(float_input("linear", x), by_tensor(DType::QUInt8, scale, zero_point))),
                       layer);
}

// ---- Convolutions

Tensor pad_spatially(Input x, Layer layer, int64_t fill) {
  Dims edges{0, 0};
  edges.append(layer.convolution.geometry.padding);
  return std::ranges::max(edges) == 0 ? x : pad(x, edges, edges, fill);
}

// The input is padded already.
Sums convolution_sums(const Factor& x, Layer layer) {
  ConvGeometry geometry = layer.convolution.geometry;
  geometry.padding = Dims(geometry.padding.size());
  const auto product_with = [&](Input weight) { return widening_convolve(x.codes, weight, geometry); };
  const Tensor products = product_with(codes_of(layer.weight));
  if (!layer.zero_points) return corrected(products, {}, x, layer, products.rank());
  const Tensor totals = product_with(full(replace_axes(layer.weight, 0, 1, {geometry.groups}), 1, DType::Int8));
  const int64_t repeats = geometry.groups == 1 ? 1 : products.size(1) / geometry.groups;
  return corrected(products, repeats == 1 ? totals : repeat_elements(totals, 1, repeats), x, layer, products.rank());
}

// It is computed in float32, whose operator avoids the zeros between the input's elements.
Tensor transposed_values(Input values, Layer layer) {
  const auto& [geometry, output_padding, is_transposed] = layer.convolution;
  return call_operator("aten::convolution",
                       {values, dequantized(layer.weight), layer.bias, box(geometry.strides), box(geometry.padding),
                        box(geometry.dilations), true, box(output_padding), geometry.groups})
      .as_tensor();
}

Sums static_sums(const Quantized& x, Layer layer) {
  Factor factor(x);
  factor.codes = pad_spatially(factor.codes, layer, x.zero_point());
  return convolution_sums(factor, layer);
}

// Gives a signal the height of 1 that its packed weights have.
Tensor as_image(Input x, int64_t spatial, Layer layer) {
  check_rank("a quantized convolution", "the input", x, spatial + 2);
  Tensor image = spatial == 1 ? unsqueeze(x, 2) : x;
  if (spatial == 1 && layer.weight.size(2) != 1) {
    fail("conv1d: the packed weight {} is 2-dimensional", layer.weight.sizes());
  }
  return spatial == 1 && is_quantized(x) ? from_codes(image, x.impl()->quantizer) : image;
}

Tensor from_image(Input image, int64_t spatial) {
  const Tensor result = laid_out(alias(image), /*channels_last=*/true);
  return spatial == 1 ? squeeze(result, 2) : result;
}

template <int64_t spatial, bool relu = false>
Tensor static_convolution(const Quantized& input, Layer layer, double scale, int64_t zero_point) {
  const Quantized x(as_image(input, spatial, layer));
  const SharedQuantizer quantizer = x.rescaled(scale, zero_point);
  const Tensor result = layer.convolution.is_transposed
                            ? quantize(transposed_values(dequantized(x), layer), quantizer, relu)
                            : static_sums(x, layer).quantized(quantizer, relu);
  return from_codes(from_image(result, spatial), quantizer);
}

// Before PyTorch 1.6, each call repeated the settings that the weights were packed with.
template <int64_t spatial, bool relu = false>
Tensor convolution_with_settings(const Quantized& x, Layer layer, const Value& /*stride*/, const Value& /*padding*/,
                                 const Value& /*dilation*/, const Value& /*groups*/, double scale, int64_t zero_point) {
  return static_convolution<spatial, relu>(x, layer, scale, zero_point);
}

template <bool relu>
Tensor convolution_with_addend(const Quantized& x, const Quantized& addend, Layer layer, double scale,
                               int64_t zero_point) {
  if (layer.convolution.is_transposed) fail("conv2d_add does not take the weights of a transposed convolution");
  const SharedQuantizer quantizer = x.rescaled(scale, zero_point);
  const Tensor values = static_sums(Quantized(as_image(x, 2, layer)), layer).values() + dequantized(addend);
  return from_codes(from_image(quantize(values, quantizer, relu), 2), quantizer);
}

// PyTorch rounds the result to the codes that it has chosen for the input.
template <int64_t spatial>
Tensor dynamic_convolution(Input input, Layer layer, bool reduces_range) {
  const bool is_transposed = layer.convolution.is_transposed;
  const Tensor image = as_image(float_input("a dynamic convolution", input), spatial, layer);
  const Factor x = dynamic_factor(is_transposed ? image : pad_spatially(image, layer, 0), reduces_range);
  const auto values_of = [&](Input codes) { return (cast(codes, DType::Float32) - x.zero_point) * x.scale; };
  const Tensor values =
      is_transposed ? transposed_values(values_of(x.codes), layer) : convolution_sums(x, layer).values();
  return from_image(values_of(to_bytes(values / x.scale, x.zero_point)), spatial);
}

#define RL_LINEAR "(Tensor X, PackedLinear W_prepack"
#define RL_LINEAR_OUTPUT ", float Y_scale_i, int Y_zero_point_i"
#define RL_FLOATS "(Tensor X, float X_scale, int X_zero_point, PackedLinear W_prepack) -> Tensor"
#define RL_OUTPUT ", float output_scale, int output_zero_point) -> Tensor"
#define RL_CONV2D "(Tensor qx, PackedConv2d packed_weight"
#define RL_CONV3D "(Tensor qx, PackedConv3d packed_weight"
#define RL_SETTINGS ", int[] stride, int[] padding, int[] dilation, int groups"
#define RL_DYNAMIC ", bool reduce_range=False) -> Tensor"

const Operators operators{
    {"quantized::linear" RL_LINEAR RL_LINEAR_OUTPUT ") -> Tensor", static_linear<false>},
    {"quantized::linear_relu" RL_LINEAR RL_LINEAR_OUTPUT ") -> Tensor", static_linear<true>},
    {"quantized::linear_leaky_relu" RL_LINEAR RL_LINEAR_OUTPUT ", float negative_slope) -> Tensor", linear_leaky_relu},
    {"quantized::linear_tanh" RL_LINEAR RL_LINEAR_OUTPUT ") -> Tensor", linear_tanh},
    {"quantized::linear_with_input_q_dq_qweight_dq_output_fp32" RL_FLOATS, linear_of_floats, kNoGradient},
    {"quantized::linear_with_input_q_dq_qweight_dq_relu_output_fp32" RL_FLOATS,
     +[](Input x, double scale, int64_t zero_point, Layer layer) {
       return relu(linear_of_floats(x, scale, zero_point, layer));
     },
     kNoGradient},
    {"quantized::linear_dynamic" RL_LINEAR RL_DYNAMIC, dynamic_linear, kNoGradient},
    {"quantized::linear_relu_dynamic" RL_LINEAR RL_DYNAMIC,
     +[](Input x, Layer layer, bool reduces_range) { return relu(dynamic_linear(x, layer, reduces_range)); },
     kNoGradient},
    {"quantized::linear_dynamic_fp16" RL_LINEAR ") -> Tensor",
     +[](Input x, Layer layer) { return dynamic_linear(x, layer, false); }, kNoGradient},
    {"quantized::linear_relu_dynamic_fp16" RL_LINEAR ") -> Tensor",
     +[](Input x, Layer layer) { return relu(dynamic_linear(x, layer, false)); }, kNoGradient},

    {"quantized::conv1d" RL_CONV2D RL_OUTPUT, static_convolution<1>},
    {"quantized::conv2d" RL_CONV2D RL_OUTPUT, static_convolution<2>},
    {"quantized::conv3d" RL_CONV3D RL_OUTPUT, static_convolution<3>},
    {"quantized::conv1d_relu" RL_CONV2D RL_OUTPUT, static_convolution<1, true>},
    {"quantized::conv2d_relu" RL_CONV2D RL_OUTPUT, static_convolution<2, true>},
    {"quantized::conv3d_relu" RL_CONV3D RL_OUTPUT, static_convolution<3, true>},
    {"quantized::conv2d" RL_CONV2D RL_SETTINGS RL_OUTPUT, convolution_with_settings<2>},
    {"quantized::conv3d" RL_CONV3D RL_SETTINGS RL_OUTPUT, convolution_with_settings<3>},
    {"quantized::conv2d_relu" RL_CONV2D RL_SETTINGS RL_OUTPUT, convolution_with_settings<2, true>},
    {"quantized::conv3d_relu" RL_CONV3D RL_SETTINGS RL_OUTPUT, convolution_with_settings<3, true>},
    {"quantized::conv2d_add(Tensor qx, Tensor qaccum, PackedConv2d packed_weight" RL_OUTPUT,
     convolution_with_addend<false>},
    {"quantized::conv2d_add_relu(Tensor qx, Tensor qaccum, PackedConv2d packed_weight" RL_OUTPUT,
     convolution_with_addend<true>},
    {"quantized::conv_transpose1d" RL_CONV2D RL_OUTPUT, static_convolution<1>},
    {"quantized::conv_transpose2d" RL_CONV2D RL_OUTPUT, static_convolution<2>},
    {"quantized::conv_transpose3d" RL_CONV3D RL_OUTPUT, static_convolution<3>},
    {"quantized::conv1d_dynamic" RL_CONV2D RL_DYNAMIC, dynamic_convolution<1>, kNoGradient},
    {"quantized::conv2d_dynamic" RL_CONV2D RL_DYNAMIC, dynamic_convolution<2>, kNoGradient},
    {"quantized::conv3d_dynamic" RL_CONV3D RL_DYNAMIC, dynamic_convolution<3>, kNoGradient},
    {"quantized::conv_transpose1d_dynamic" RL_CONV2D RL_DYNAMIC, dynamic_convolution<1>, kNoGradient},
    {"quantized::conv_transpose2d_dynamic" RL_CONV2D RL_DYNAMIC, dynamic_convolution<2>, kNoGradient},
    {"quantized::conv_transpose3d_dynamic" RL_CONV3D RL_DYNAMIC, dynamic_convolution<3>, kNoGradient},
};

#undef RL_LINEAR
#undef RL_LINEAR_OUTPUT
#undef RL_FLOATS
#undef RL_OUTPUT
#undef RL_CONV2D
#undef RL_CONV3D
#undef RL_SETTINGS
#undef RL_DYNAMIC

}  // namespace

Tensor dynamic_linear(Input x, Layer layer, bool reduces_range) {
  const Tensor values = float_input("a dynamic linear layer", x);
  if (is_quantized(layer.weight)) {
    return from_rows(linear_sums(dynamic_factor(values, reduces_range), layer).values(), x);
  }
  const Tensor products = batched_matmul(as_rows(values, layer), cast(transpose(layer.weight, 0, 1), DType::Float32));
  return from_rows(layer.bias ? products + layer.bias : products, x);
}

}  // namespace rl
