#include <cmath>

#include "autograd/derivatives.h"
#include "ops/nn/layers.h"
#include "ops/tensor/random.h"
#include "ops/tensor/rearranging.h"

namespace rl {
namespace {

using Input = const Tensor&;

// In grouped-query attention, each head of x serves a run of the query's heads.
Tensor share_heads(Input x, Input query) {
  const int64_t heads = query.size(-3);
  if (x.size(-3) == heads) return x;
  if (x.size(-3) == 0 || heads % x.size(-3) != 0) {
    fail("attention: the heads of {} do not divide those of query {}", x.sizes(), query.sizes());
  }
  return repeat_elements(x, x.rank() - 3, heads / x.size(-3));
}

Tensor masked(Input scores, Input mask, DType query_dtype) {
  if (mask.dtype() != DType::Bool && mask.dtype() != DType::Float32 && mask.dtype() != query_dtype) {
    fail("attention: attn_mask must be bool, float32 or {}, not {}", query_dtype, mask.dtype());
  }
  if (broadcast_shapes(scores.sizes(), mask.sizes()) != scores.sizes()) {
    fail("attention: attn_mask {} does not fit scores of shape {}", mask.sizes(), scores.sizes());
  }
  return scores +
         cast(mask.dtype() == DType::Bool ? where(mask, 0.0, Scalar::lowest(scores.dtype())) : mask, scores.dtype());
}

// Where PyTorch has a fused kernel, the result is laid out like the query, and programs view it accordingly.
bool follows_query(Input query, Input key, Input value) {
  const auto fits = [&](Input x) {
    return x.rank() == query.rank() && x.size(-1) == query.size(-1) && x.strides().back() == 1 && x.numel() > 0 &&
           x.sizes().slice(0, x.rank() - 2) == query.sizes().slice(0, x.rank() - 2);
  };
  return query.rank() <= 4 && fits(query) && fits(key) && fits(value);
}

Tensor attention(Input query, Input given_key, Input given_value, Input mask, double probability, bool causal,
                 std::optional<double> scale, bool grouped) {
  for (const Tensor& x : {query, given_key, given_value}) {
    if (x.dtype() != query.dtype()) fail("attention: query is {}, but key or value is {}", query.dtype(), x.dtype());
    if (x.rank() < 2) {
      fail("attention: query, key and value need at least 2 dimensions, but one has shape {}", x.sizes());
    }
  }
  if (mask && causal) fail("attention: attn_mask must not be given when is_causal is true");
  const Tensor key = grouped ? share_heads(given_key, query) : given_key;
  const Tensor value = grouped ? share_heads(given_value, query) : given_value;

  Tensor scores = batched_matmul(real_input("attention", query), transpose(widened(key), -1, -2)) *
                  scale.value_or(1 / std::sqrt(std::max<int64_t>(query.size(-1), 1)));
  const Scalar never = Scalar::lowest(scores.dtype());
  if (mask) scores = masked(scores, mask, query.dtype());
  if (causal) scores = where(iota(scores.size(-1)) <= unsqueeze(iota(scores.size(-2)), 1), scores, never);
  const Tensor peak = reduce(Prim::ReduceMax, detached(scores), {-1}, true);
  // A row that is wholly masked attends to nothing. No NaN may arise on the way, or it would reach the gradients.
  const Tensor is_blind = eq(peak, never);
  const Tensor powers = exp(scores - where(is_blind, 0, peak));
  const Tensor weights = powers / (reduce(Prim::ReduceSum, powers, {-1}, true) + is_blind);

  Tensor result = cast(batched_matmul(dropout(weights, probability), widened(value)), query.dtype());
  if (query.is_contiguous() || !follows_query(query, key, value)) return result;
  return copy_in_order(result, axes_by_stride(query.sizes(), query.strides()));
}

const Operators operators{
    {"scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, "
     "float dropout_p=0, bool is_causal=False, *, float? scale=None, bool enable_gqa=False) -> Tensor",
     attention},
};

}  // namespace
}  // namespace rl
