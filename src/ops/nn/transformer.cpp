// The fused operators that PyTorch's transformer layers call in evaluation mode, and so leave in archives.
#include <cmath>
#include "autograd/tape.h"
#include "ops/nn/layers.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

using Input = const Tensor&;
using MaskType = std::optional<int64_t>;

// A mask of this type is [batch, keys]. The others broadcast over the scores as they are.
constexpr int64_t kPaddingMask = 1;

// What nn.TransformerEncoder hands its layers as a nested tensor. To us it is the padded batch, which knows its
// padding. Any other operator gives a plain tensor, which to_padded_tensor then refuses.
struct PaddedBatch final : TensorImpl {
  PaddedBatch(Input batch, Tensor padding)
      : TensorImpl(batch.impl()->storage, batch.sizes(), batch.impl()->map), padding(std::move(padding)) {}

  Tensor padding;  // [batch, tokens]
};

Tensor with_padding(Input batch, Input padding) {
  if (tracks({batch})) fail_as(kUnsupported, "gradients of nested tensors are not supported");
  return Tensor(make_ref<PaddedBatch>(batch, padding));
}

Tensor padding_of(Input x) {
  const auto* batch = dynamic_cast<const PaddedBatch*>(x.impl());
  return batch ? batch->padding : Tensor();
}

// True past as many tokens in each row as the mask keeps.
Tensor padding_for(Input x, Input kept) {
  if (x.rank() != 3 || kept.dtype() != DType::Bool || kept.sizes() != x.sizes().slice(0, 2)) {
    fail("a mask {}{} does not fit a batch of sequences of shape {}", kept.dtype(), kept.sizes(), x.sizes());
  }
  return iota(x.size(1)) >= sum_over(cast(kept, DType::Int64), {1}, true);
}

bool is_left_aligned(Input x, Input kept) { return !holds_anywhere(eq(padding_for(x, kept), kept)); }

Tensor nested_from_mask(Input x, Input kept, bool checks) {
  if (checks && !is_left_aligned(x, kept)) fail("the mask of a nested tensor must be left-aligned without gaps");
  const Tensor padding = padding_for(x, kept);
  return with_padding(where(unsqueeze(padding, -1), 0, x), padding);
}

Tensor to_padded(Input x, double fill, const std::optional<Dims>& sizes) {
  const Tensor padding = padding_of(x);
  if (!padding || sizes != x.sizes()) {
    fail_as(kUnsupported, "nested tensors are supported only between the layers of a plain nn.TransformerEncoder");
  }
  return where(unsqueeze(padding, -1), fill, x);
}

// The result, and the weights of each head. Whatever is not zero in the mask is left out.
std::pair<Tensor, Tensor> attend(Input query, Input key, Input value, int64_t width, int64_t heads, Input weight,
                                 Input bias, Input out_weight, Input out_bias, Input mask, MaskType mask_type) {
  if (query.rank() != 3 || query.size(2) != width || key.sizes() != query.sizes() || value.sizes() != query.sizes() ||
      heads <= 0 || width % heads != 0 || weight.sizes() != Dims{3 * width, width} || bias.sizes() != Dims{3 * width}) {
    fail("multi-head attention: query {}, key {}, value {} and weight {} do not fit {} features in {} heads",
         query.sizes(), key.sizes(), value.sizes(), weight.sizes(), width, heads);
  }
  const int64_t depth = width / heads;
  const auto project = [&](Input x, int64_t part) {
    const auto own = [&](Input all) { return slice(all, 0, part * width, (part + 1) * width); };
    return transpose(view(widened(linear(x, own(weight), own(bias))), {x.size(0), x.size(1), heads, depth}), 1, 2);
  };
  Tensor scores = batched_matmul(project(query, 0), transpose(project(key, 1), 2, 3)) * (1 / std::sqrt(depth));
  if (mask) {
    const Tensor hidden = mask_type == kPaddingMask && mask.rank() == 2 ? unsqueeze(unsqueeze(mask, 1), 1) : mask;
    scores = where(expand(hidden, scores.sizes()), -kRealInfinity, scores);
  }
  const Tensor weights = laid_out(softmax_along(scores, -1, false), false);
  const Tensor merged = reshape(transpose(batched_matmul(weights, project(value, 2)), 1, 2), query.sizes());
  return {linear(cast(merged, query.dtype()), out_weight, out_bias), cast(weights, query.dtype())};
}

std::pair<Tensor, Tensor> multi_head_attention(Input query, Input key, Input value, int64_t width, int64_t heads,
                                               Input weight, Input bias, Input out_weight, Input out_bias, Input mask,
                                               bool need_weights, bool averaged, MaskType mask_type) {
  const auto [result, weights] =
      attend(query, key, value, width, heads, weight, bias, out_weight, out_bias, mask, mask_type);
  return {result, !need_weights ? Tensor() : averaged ? sum_over(weights, {1}) / heads : weights};
}

Tensor encoder_layer(Input source, int64_t width, int64_t heads, Input weight, Input bias, Input out_weight,
                     Input out_bias, bool use_gelu, bool norm_first, double eps, Input scale_1, Input shift_1,
                     Input scale_2, Input shift_2, Input weight_1, Input bias_1, Input weight_2, Input bias_2,
                     Input mask, MaskType mask_type) {
  const Tensor padding = padding_of(source);
  const auto residual = [&](Input x, Input scale, Input shift, const std::function<Tensor(Input)>& block) {
    return norm_first ? x + block(layer_norm(x, {width}, scale, shift, eps))
                      : layer_norm(x + block(x), {width}, scale, shift, eps);
  };
  const Tensor mixed = residual(source, scale_1, shift_1, [&](Input x) {
    return attend(x, x, x, width, heads, weight, bias, out_weight, out_bias, padding ? padding : mask,
                  padding ? kPaddingMask : mask_type)
        .first;
  });
  const Tensor result = residual(mixed, scale_2, shift_2, [&](Input x) {
    const Tensor hidden = linear(x, weight_1, bias_1);
    return linear(use_gelu ? gelu(hidden, "none") : relu(hidden), weight_2, bias_2);
  });
  return padding ? with_padding(laid_out(result, false), padding) : laid_out(result, false);
}

const Operators operators{
    {"_native_multi_head_attention(Tensor query, Tensor key, Tensor value, int embed_dim, int num_head, Tensor "
     "qkv_weight, Tensor qkv_bias, Tensor proj_weight, Tensor proj_bias, Tensor? mask=None, bool need_weights=True, "
     "bool average_attn_weights=True, int? mask_type=None) -> (Tensor, Tensor?)",
     multi_head_attention},
    {"_transformer_encoder_layer_fwd(Tensor src, int embed_dim, int num_heads, Tensor qkv_weight, Tensor qkv_bias, "
     "Tensor proj_weight, Tensor proj_bias, bool use_gelu, bool norm_first, float eps, Tensor norm_weight_1, Tensor "
     "norm_bias_1, Tensor norm_weight_2, Tensor norm_bias_2, Tensor ffn_weight_1, Tensor ffn_bias_1, Tensor "
     "ffn_weight_2, Tensor ffn_bias_2, Tensor? mask=None, int? mask_type=None) -> Tensor",
     encoder_layer},
    {"script::_nested_tensor_from_mask_left_aligned(Tensor t, Tensor mask) -> bool", is_left_aligned, kNoGradient},
    {"script::_nested_tensor_from_mask(Tensor t, Tensor mask, bool mask_check=True) -> Tensor", nested_from_mask},
    {"script::to_padded_tensor(Tensor self, float padding, int[]? output_size=None) -> Tensor", to_padded},
};

}  // namespace
}  // namespace rl
