// The activations and norms that are told the scale and the zero point of their result. Each is the plain operator on
// the values.
#include "ops/nn/layers.h"

#include "ops/python/python.h"
#include "ops/quantized/quantized.h"

namespace rl {
namespace {

using Input = const Quantized&;
using Given = const Value&;

// `arguments` follow the input.
Tensor through(std::string_view op, Input x, std::vector<Value> arguments, double scale, int64_t zero_point,
               bool relu = false) {
  arguments.insert(arguments.begin(), dequantized(x));
  return quantize(call_operator(op, std::move(arguments)).as_tensor(), x.rescaled(scale, zero_point), relu);
}

Tensor in_layout(const Tensor& x, bool channels_last) {
  return from_codes(laid_out(codes_of(x), channels_last), x.impl()->quantizer);
}

template <bool relu>
Tensor batch_norm(Input x, Given weight, Given bias, Given mean, Given variance, Given eps, double scale,
                  int64_t zero_point) {
  const Tensor result =
      through("aten::batch_norm", x, {weight, bias, mean, variance, false, 0.0, eps, false}, scale, zero_point, relu);
  return in_layout(result, /*channels_last=*/true);
}

// PyTorch's slope above zero is 1 as the weight's codes would hold it, which may be far less.
Tensor prelu(Input x, Input weight, double scale, int64_t zero_point) {
  const Tensor one = dequantized(quantize(full({}, 1, DType::Float32), weight.impl()->quantizer));
  const Tensor values = dequantized(x);
  const Tensor below = call_operator("aten::prelu", {values, dequantized(weight)}).as_tensor();
  return quantize(where(values > 0, values * one, below), x.rescaled(scale, zero_point));
}

template <int spatial>
Value pool(Given x, Given kernel, Given stride, Given padding, Given dilation, Given ceil_mode) {
  return call_operator(format("aten::max_pool{}d", spatial), {x, kernel, stride, padding, dilation, ceil_mode});
}

#define RL_OUTPUT "float output_scale, int output_zero_point"
#define RL_BATCH_NORM \
  "(Tensor qx, Tensor? weight, Tensor? bias, Tensor mean, Tensor var, float eps, " RL_OUTPUT ") -> Tensor"
#define RL_NORM "Tensor? weight, Tensor? bias, float eps, " RL_OUTPUT ") -> Tensor"
#define RL_POOL \
  ", int[] kernel_size, int[] stride=[], int[] padding=[0], int[] dilation=[1], bool ceil_mode=False) -> Tensor"

const Operators operators{
    {"quantized::hardswish(Tensor input, " RL_OUTPUT ") -> Tensor",
     +[](Input x, double scale, int64_t zero_point) { return through("aten::hardswish", x, {}, scale, zero_point); }},
    {"quantized::sigmoid(Tensor qx, " RL_OUTPUT ") -> Tensor",
     +[](Input x, double scale, int64_t zero_point) { return through("aten::sigmoid", x, {}, scale, zero_point); }},
    {"quantized::softmax(Tensor qx, int dim, " RL_OUTPUT ") -> Tensor",
     +[](Input x, Given axis, double scale, int64_t zero_point) {
       return through("aten::softmax", x, {axis}, scale, zero_point);
     }},
    // PyTorch ignores `inplace` here.
    {"quantized::leaky_relu(Tensor qx, Scalar negative_slope, bool inplace, " RL_OUTPUT ") -> Tensor",
     +[](Input x, Given slope, Given /*in_place*/, double scale, int64_t zero_point) {
       return through("aten::leaky_relu", x, {slope}, scale, zero_point);
     }},
    {"quantized::prelu(Tensor qx, Tensor weight, " RL_OUTPUT ") -> Tensor", prelu},
    {"quantized::elu(Tensor self, " RL_OUTPUT ", Scalar alpha=1, Scalar scale=1, Scalar input_scale=1) -> Tensor",
     +[](Input x, double scale, int64_t zero_point, Given alpha, Given outer, Given inner) {
       return in_layout(through("aten::elu", x, {alpha, outer, inner}, scale, zero_point), /*channels_last=*/false);
     }},
    {"quantized::celu(Tensor self, " RL_OUTPUT ", Scalar alpha=1) -> Tensor",
     +[](Input x, double scale, int64_t zero_point, Given alpha) {
       return in_layout(through("aten::celu", x, {alpha}, scale, zero_point), /*channels_last=*/false);
     }},
    {"quantized::dropout(Tensor self, " RL_OUTPUT ", Scalar p=0.5, bool training=False) -> Tensor",
     +[](Input x, double scale, int64_t zero_point, Given probability, Given training) {
       return through("aten::dropout", x, {probability, training}, scale, zero_point);
     },
     kImpure | kRepeatable},

    {"quantized::layer_norm(Tensor input, int[] normalized_shape, " RL_NORM,
     +[](Input x, Given shape, Given weight, Given bias, Given eps, double scale, int64_t zero_point) {
       return through("aten::layer_norm", x, {shape, weight, bias, eps}, scale, zero_point);
     }},
    {"quantized::group_norm(Tensor input, int num_groups, " RL_NORM,
     +[](Input x, Given groups, Given weight, Given bias, Given eps, double scale, int64_t zero_point) {
       return through("aten::group_norm", x, {groups, weight, bias, eps}, scale, zero_point);
     }},
    {"quantized::instance_norm(Tensor input, " RL_NORM,
     +[](Input x, Given weight, Given bias, Given eps, double scale, int64_t zero_point) {
       return through("aten::group_norm", x, {x.size(1), weight, bias, eps}, scale, zero_point);
     }},
    {"quantized_batch_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor mean, Tensor var, float eps, " RL_OUTPUT
     ") -> Tensor",
     batch_norm<false>},
    {"quantized::batch_norm" RL_BATCH_NORM, batch_norm<false>},
    {"quantized::batch_norm1d" RL_BATCH_NORM, batch_norm<false>},
    {"quantized::batch_norm2d" RL_BATCH_NORM, batch_norm<false>},
    {"quantized::batch_norm3d" RL_BATCH_NORM, batch_norm<false>},
    {"quantized::batch_norm_relu" RL_BATCH_NORM, batch_norm<true>},
    {"quantized::batch_norm1d_relu" RL_BATCH_NORM, batch_norm<true>},
    {"quantized::batch_norm2d_relu" RL_BATCH_NORM, batch_norm<true>},
    {"quantized::batch_norm3d_relu" RL_BATCH_NORM, batch_norm<true>},

    // Other names for plain operators, whose results keep the input's scale.
    {"quantized::relu6(Tensor qx, bool inplace=False) -> Tensor",
     +[](Given x, bool in_place) { return call_operator(in_place ? "aten::relu6_" : "aten::relu6", {x}); },
     kImpure | kRepeatable | kMayAlias},
    {"quantized::clamp(Tensor qx, Scalar? min=None, Scalar? max=None) -> Tensor",
     +[](Given x, Given low, Given high) { return call_operator("aten::clamp", {x, low, high}); }},
    {"quantized::threshold(Tensor qx, Scalar threshold, Scalar value) -> Tensor",
     +[](Given x, Given threshold, Given value) { return call_operator("aten::threshold", {x, threshold, value}); }},
    {"quantized::max_pool1d(Tensor qx" RL_POOL, pool<1>},
    {"quantized::max_pool2d(Tensor qx" RL_POOL, pool<2>},
    {"quantized_max_pool1d(Tensor self" RL_POOL, pool<1>},
    {"quantized_max_pool2d(Tensor self" RL_POOL, pool<2>},
    {"quantized_max_pool3d(Tensor self" RL_POOL, pool<3>},
};

#undef RL_OUTPUT
#undef RL_BATCH_NORM
#undef RL_NORM
#undef RL_POOL

}  // namespace
}  // namespace rl
