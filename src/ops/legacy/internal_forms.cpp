// Operators that PyTorch uses within its own derivatives and decompositions, which a trace of those can hold.
#include <cmath>

#include "autograd/derivatives.h"
#include "ops/nn/layers.h"
#include "ops/python/python.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/rearranging.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

using Input = const Tensor&;

template <bool logarithmic>
Tensor softmax_gradient(Input gradient, Input output, int64_t axis) {
  if (gradient.sizes() != output.sizes() || gradient.dtype() != output.dtype()) {
    fail("softmax: a gradient {}{} does not fit {}{}", gradient.dtype(), gradient.sizes(), output.dtype(),
         output.sizes());
  }
  const Tensor g = real_input("softmax", gradient);
  const Tensor y = widened(output);
  const Dims axes = axes_or_all(y, Dims{axis});
  const Tensor result = logarithmic ? g - exp(y) * sum_over(g, axes, true) : y * (g - sum_over(g * y, axes, true));
  return contiguous_copy(cast(result, gradient.dtype()));
}

// A row that is masked throughout gives zeros.
Tensor safe_softmax(Input x, int64_t axis, const Value& dtype) {
  const Tensor is_masked = reduce(Prim::ReduceMin, eq(x, -kRealInfinity), axes_or_all(x, Dims{axis}), true);
  const Tensor result = call_operator("aten::softmax", {where(is_masked, false, x), axis, dtype}).as_tensor();
  return contiguous_copy(where(is_masked, 0, result));
}

Tensor pooling_gradient(Input g, Input x, const Dims& /*kernel*/, const Dims& /*stride*/, const Dims& /*padding*/,
                        const Dims& /*dilation*/, bool /*rounds_up*/, Input winners) {
  check_spatial_rank("max_pool2d", x, 2);
  if (g.sizes() != winners.sizes() || g.rank() != x.rank() ||
      g.sizes().slice(0, g.rank() - 2) != x.sizes().slice(0, x.rank() - 2)) {
    fail("max_pool2d: a gradient {} and indices {} do not fit input {}", g.sizes(), winners.sizes(), x.sizes());
  }
  const Tensor zeros = flatten(full(x.sizes(), 0, x.dtype()), -2);
  const Value sums = call_operator("aten::scatter_add", {zeros, -1, flatten(winners, -2), flatten(g, -2)});
  const Tensor result = laid_out(view(sums.as_tensor(), x.sizes()), is_channels_last(x));
  return tracks({g}) ? result : derive_constant(result, {&x, 1});
}

// Attention, and the logarithm of each query's sum of weights. Nothing computes that unless it is used.
std::pair<Tensor, Tensor> flash_attention(Input query, Input key, Input value, double dropout, bool is_causal,
                                          Input mask, std::optional<double> scale) {
  for (Input x : {query, key, value}) check_rank("attention", "an operand", x, 4);
  if (dropout != 0 || (mask && !is_floating(mask.dtype()))) {
    fail("flash attention on the CPU takes no dropout, and only a floating mask");
  }
  const double factor = scale.value_or(1 / std::sqrt(query.size(-1)));
  const Tensor is_hidden = (iota(key.size(-2)) > unsqueeze(iota(query.size(-2)), 1)) & is_causal;
  const Tensor bias = where(is_hidden, -kRealInfinity, mask ? mask : full({}, 0, query.dtype()));
  std::vector<Value> values{query, key, value, mask ? Value(bias) : Value(), 0.0, is_causal && !mask, factor, true};
  const Symbol keywords[] = {Symbol("scale"), Symbol("enable_gqa")};
  const Value result = find_operator("aten::scaled_dot_product_attention").call({values, keywords});
  const GradModeScope untracked(false);
  const Tensor keys = repeat_elements(key, 1, query.size(1) / std::max<int64_t>(key.size(1), 1));
  const Tensor scores = batched_matmul(widened(query), transpose(widened(keys), -1, -2)) * factor + bias;
  const Tensor total = logsumexp(scores, Dims{-1}, false);
  return {result.as_tensor(), copy_in_order(where(eq(total, -kRealInfinity), 0, total), {0, 2, 1})};
}

// Where the mask is off, an index may be out of range.
TensorIndices clamped(Input x, TensorIndices indices) {
  for (int64_t axis = 0; axis < std::ssize(indices); ++axis) {
    Tensor& index = indices[axis];
    if (!index) continue;
    if (is_mask(index)) fail("a masked index must be int64 or int32, not {}", index.dtype());
    index = minimum(maximum(index, -x.size(axis)), x.size(axis) - 1);
  }
  return indices;
}

Tensor read_masked(Input x, Input mask, const TensorIndices& indices, Scalar fill) {
  Tensor source = x;
  for (int64_t axis = 0; axis < std::ssize(indices); ++axis) {
    if (indices[axis] && x.size(axis) == 0) source = pad_axis(source, axis, 0, 1, fill);
  }
  return call_operator("aten::masked_fill", {read_indexed(source, clamped(source, indices)), ~mask, fill}).as_tensor();
}

Tensor add_masked(Input x, Input mask, const TensorIndices& indices, Input values) {
  Tensor result = clone(x);
  if (x.numel() > 0) write_indexed(result, clamped(x, indices), where(mask, values, false), true);
  return result;
}

// Pads each tensor so that it splits evenly along the axis, and joins the pieces of the same number in one row.
Tensor chunk_and_join(std::vector<Tensor> tensors, int64_t axis, int64_t count) {
  if (tensors.empty() || count < 1) fail("_chunk_cat needs a tensor, and a positive number of chunks");
  const DType dtype = tensors[0].dtype();
  const int64_t rank = tensors[0].rank();
  for (Tensor& x : tensors) {
    if (x.dtype() != dtype || x.numel() == 0 || (axis < 0 && x.rank() != rank)) {
      fail("_chunk_cat: the tensors must have elements, one dtype and, for a negative dim, one rank");
    }
    const int64_t size = x.size(axis);
    const int64_t own = wrap_axis(axis, x.rank());
    x = reshape(pad_axis(x, own, 0, (count - size % count) % count), replace_axes(x, own, x.rank(), {count, -1}));
  }
  return cat(tensors, -1);
}

const Operators operators{
    {"_softmax_backward_data(Tensor grad_output, Tensor output, int dim, ScalarType input_dtype) -> Tensor",
     softmax_gradient<false>},
    {"_log_softmax_backward_data(Tensor grad_output, Tensor output, int dim, ScalarType input_dtype) -> Tensor",
     softmax_gradient<true>},
    {"_safe_softmax(Tensor self, int dim, ScalarType? dtype=None) -> Tensor", safe_softmax},
    {"max_pool2d_with_indices_backward(Tensor grad_output, Tensor self, int[2] kernel_size, int[2] stride, "
     "int[2] padding, int[2] dilation, bool ceil_mode, Tensor indices) -> Tensor",
     pooling_gradient},
    {"_scaled_dot_product_flash_attention_for_cpu(Tensor query, Tensor key, Tensor value, float dropout_p=0, "
     "bool is_causal=False, *, Tensor? attn_mask=None, float? scale=None) -> (Tensor output, Tensor logsumexp)",
     flash_attention},
    {"_unsafe_masked_index(Tensor self, Tensor mask, Tensor?[] indices, Scalar fill) -> Tensor", read_masked},
    {"_unsafe_masked_index_put_accumulate(Tensor self, Tensor mask, Tensor?[] indices, Tensor values) -> Tensor",
     add_masked},
    {"_chunk_cat(Tensor[] tensors, int dim, int num_chunks) -> Tensor", chunk_and_join},
};

}  // namespace
}  // namespace rl
