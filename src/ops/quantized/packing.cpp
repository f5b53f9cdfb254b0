// Makes packed weights, and takes them apart. Archives do both in their __setstate__ and __getstate__.
#include "ops/nn/layers.h"
#include "ops/quantized/quantized.h"

namespace rl {
namespace {

using Layer = const PackedWeights&;
using Setting = const Dims&;

// `codes` hold the elements of `weight` in another form.
Tensor marked_like(const Tensor& codes, const Tensor& weight) {
  return is_quantized(weight) ? from_codes(codes, weight.impl()->quantizer) : codes;
}

Value pack_linear(const MaybeQuantized& weight, const Tensor& bias) {
  if (!is_quantized(weight)) fail("linear_prepack takes a quantized weight, not one of dtype {}", dtype_of(weight));
  return PackedWeights::of_linear(weight, bias);
}

Value pack_halves(const Tensor& weight, const Tensor& bias) { return PackedWeights::of_linear(weight, bias); }

template <int64_t spatial>
Value pack_convolution(const Tensor& weight, const Tensor& bias, PackedWeights::Convolution settings) {
  ConvGeometry& geometry = settings.geometry;
  for (Dims* setting : {&geometry.strides, &geometry.dilations, &geometry.padding, &settings.output_padding}) {
    const int64_t neutral = setting == &geometry.strides || setting == &geometry.dilations;
    if (spatial == 1 && !setting->empty()) *setting = {neutral, setting->back()};
    *setting = per_axis("conv_prepack", "each setting", *setting, std::max<int64_t>(spatial, 2));
  }
  const bool is_signal = spatial == 1 && weight.rank() == 3;
  return PackedWeights::of_convolution(is_signal ? marked_like(unsqueeze(weight, 2), weight) : weight, bias,
                                       std::move(settings));
}

template <int64_t spatial>
Value pack_plain(const MaybeQuantized& weight, const Tensor& bias, Setting stride, Setting padding, Setting dilation,
                 int64_t groups) {
  return pack_convolution<spatial>(weight, bias, {{stride, padding, dilation, groups}, {0}});
}

template <int64_t spatial>
Value pack_transposed(const MaybeQuantized& weight, const Tensor& bias, Setting stride, Setting padding, Setting extra,
                      Setting dilation, int64_t groups) {
  return pack_convolution<spatial>(weight, bias, {{stride, padding, dilation, groups}, extra, true});
}

Value pack_cell(const Value& input, const Value& hidden, bool reduces_range) {
  return PackedWeights::of_cell(Ref<PackedWeights>(input.object_as<PackedWeights>()),
                                Ref<PackedWeights>(hidden.object_as<PackedWeights>()), reduces_range);
}

// The program gets copies, which it may write to.
Tensor weight_of(Layer layer) {
  return is_quantized(layer.weight) ? marked_like(clone(layer.weight), layer.weight)
                                    : cast(layer.weight, DType::Float32);
}

std::pair<Tensor, Tensor> unpack(Layer layer) { return {weight_of(layer), layer.bias ? clone(layer.bias) : Tensor()}; }

std::pair<Tensor, Tensor> unpack_signal(Layer layer) {
  const auto [weight, bias] = unpack(layer);
  return {marked_like(squeeze(weight, 2), weight), bias};
}

Dims stride_of(Layer layer) { return layer.convolution.geometry.strides; }
Dims padding_of(Layer layer) { return layer.convolution.geometry.padding; }
Dims output_padding_of(Layer layer) { return layer.convolution.output_padding; }
Dims dilation_of(Layer layer) { return layer.convolution.geometry.dilations; }
int64_t groups_of(Layer layer) { return layer.convolution.geometry.groups; }
int64_t is_transposed(Layer layer) { return layer.convolution.is_transposed; }

#define RL_PLAIN "(Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation, int groups) -> "
#define RL_TRANSPOSED \
  "(Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] output_padding, int[] dilation, int groups) -> "
#define RL_QUESTIONS(name, type)                                                                   \
  Operators({                                                                                      \
      {"quantized::" name "_unpack(" type " packed_weights) -> (Tensor, Tensor?)", unpack},        \
      {"quantized::" name "_stride(" type " packed_weights) -> int[]", stride_of},                 \
      {"quantized::" name "_padding(" type " packed_weights) -> int[]", padding_of},               \
      {"quantized::" name "_output_padding(" type " packed_weights) -> int[]", output_padding_of}, \
      {"quantized::" name "_dilation(" type " packed_weights) -> int[]", dilation_of},             \
      {"quantized::" name "_groups(" type " packed_weights) -> int", groups_of},                   \
      {"quantized::" name "_transpose(" type " packed_weights) -> int", is_transposed},            \
  })

const Operators questions[] = {
    RL_QUESTIONS("conv2d", "PackedConv2d"),
    RL_QUESTIONS("conv3d", "PackedConv3d"),
    RL_QUESTIONS("conv_transpose2d", "PackedConv2d"),
    RL_QUESTIONS("conv_transpose3d", "PackedConv3d"),
};

const Operators operators{
    {"quantized::linear_prepack(Tensor W, Tensor? B=None) -> PackedLinear", pack_linear},
    {"quantized::linear_prepack_fp16(Tensor W, Tensor? B=None) -> PackedLinear", pack_halves},
    {"quantized::linear_unpack(PackedLinear W_prepack) -> (Tensor, Tensor?)", unpack},
    {"quantized::linear_unpack_fp16(PackedLinear W_prepack) -> (Tensor, Tensor?)", unpack},

    {"quantized::conv_prepack" RL_PLAIN "PackedConv2d", pack_plain<2>},
    {"quantized::conv1d_prepack" RL_PLAIN "PackedConv2d", pack_plain<1>},
    {"quantized::conv2d_prepack" RL_PLAIN "PackedConv2d", pack_plain<2>},
    {"quantized::conv3d_prepack" RL_PLAIN "PackedConv3d", pack_plain<3>},
    {"quantized::conv_transpose1d_prepack" RL_TRANSPOSED "PackedConv2d", pack_transposed<1>},
    {"quantized::conv_transpose2d_prepack" RL_TRANSPOSED "PackedConv2d", pack_transposed<2>},
    {"quantized::conv_transpose3d_prepack" RL_TRANSPOSED "PackedConv3d", pack_transposed<3>},
    {"quantized::conv_unpack(PackedConv2d packed_weights) -> (Tensor, Tensor?)", unpack},
    {"quantized::conv1d_unpack(PackedConv2d packed_weights) -> (Tensor, Tensor?)", unpack_signal},
    {"quantized::conv_transpose1d_unpack(PackedConv2d packed_weights) -> (Tensor, Tensor?)", unpack_signal},

    {"quantized::embedding_bag_prepack(Tensor weight) -> PackedEmbedding",
     +[](const MaybeQuantized& weight) -> Value { return PackedWeights::of_embedding(weight); }},
    {"quantized::embedding_bag_unpack(PackedEmbedding W_prepack) -> Tensor", weight_of},

    // The layers have their own biases, so these are not used.
    {"quantized::make_quantized_cell_params_dynamic(PackedLinear w_ih, PackedLinear w_hh, Tensor bias_ih, "
     "Tensor bias_hh, bool reduce_range=False) -> PackedCell",
     +[](const Value& input, const Value& hidden, const Value& /*input_bias*/, const Value& /*hidden_bias*/,
         bool reduces_range) { return pack_cell(input, hidden, reduces_range); }},
    {"quantized::make_quantized_cell_params_fp16(PackedLinear w_ih, PackedLinear w_hh) -> PackedCell",
     +[](const Value& input, const Value& hidden) { return pack_cell(input, hidden, false); }},
};

#undef RL_PLAIN
#undef RL_TRANSPOSED
#undef RL_QUESTIONS

}  // namespace
}  // namespace rl
