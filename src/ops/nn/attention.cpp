#include <bit>
#include <cmath>
#include <numeric>

#include "autograd/derivatives.h"
#include "graph/attention.h"
#include "graph/gpu_primitives.h"
#include "ops/nn/layers.h"
#include "ops/tensor/random.h"
#include "ops/tensor/rearranging.h"

namespace rl {
namespace {

using Input = const Tensor&;

// cuDNN takes a seed and an offset, each aligned as a vector is.
constexpr int64_t kSeedWords = 4;

// In grouped-query attention, each head of x serves a run of the query's heads.
int64_t heads_served(Input x, Input query) {
  if (x.size(-3) == query.size(-3)) return 1;
  if (x.size(-3) == 0 || query.size(-3) % x.size(-3) != 0) {
    fail("attention: the heads of {} do not divide those of query {}", x.sizes(), query.sizes());
  }
  return query.size(-3) / x.size(-3);
}

// Gives each run of heads an axis of its own, along which its key and value broadcast.
Tensor in_runs(Input x, int64_t run) {
  if (!x || x.rank() < 3) return x;
  const int64_t heads = x.size(-3);
  return heads == 1 ? unsqueeze(x, -3) : view(x, replace_axes(x, x.rank() - 3, x.rank() - 2, {heads / run, run}));
}

Tensor bias_from(Input mask, DType query_dtype) {
  if (mask.dtype() != DType::Bool && mask.dtype() != DType::Float32 && mask.dtype() != query_dtype) {
    fail("attention: attn_mask must be bool, float32 or {}, not {}", query_dtype, mask.dtype());
  }
  const DType dtype = compute_type(query_dtype);
  if (is_tracked(mask)) return cast(mask, dtype);
  const Tensor distinct = without_repeats(mask);
  return expand(mask.dtype() == DType::Bool ? apply(Prim::Select, dtype, {distinct, number(0), number(-kRealInfinity)})
                                            : cast(distinct, dtype),
                mask.sizes());
}

Tensor transposed(Input x) { return transpose(x, -1, -2); }

// The softmax of the scores, in memory.
Tensor weights_of(const AttentionOperands& given, double scale) {
  Tensor scores = batched_matmul(given.query, transposed(given.key));
  if (scale != 1) scores = scores * scale;
  const Scalar never = Scalar::lowest(scores.dtype());
  if (given.bias) scores = scores + given.bias;
  if (given.is_causal) scores = where(iota(scores.size(-1)) <= unsqueeze(iota(scores.size(-2)), 1), scores, never);
  const Tensor peak = reduce(Prim::ReduceMax, detached(scores), {-1}, true);
  // A row that is wholly masked attends to nothing. No NaN may arise on the way, or it would reach the gradients.
  const Tensor is_blind = eq(peak, never);
  const Tensor powers = exp(scores - where(is_blind, 0, peak));
  return powers / (reduce(Prim::ReduceSum, powers, {-1}, true) + is_blind);
}

AttentionOperands all_widened(AttentionOperands given) {
  for (Tensor* x : {&given.query, &given.key, &given.value}) *x = widened(*x);
  return given;
}

Dims batch_of(Input x) { return x.sizes().slice(0, x.rank() - 2); }

Dims shape_of_scores(Input query, Input key) {
  Dims shape = broadcast_shapes(batch_of(query), batch_of(key));
  shape.append({query.size(-2), key.size(-2)});
  return shape;
}

// With the same leading axes, as the primitives need them.
AttentionOperands broadcast(AttentionOperands given) {
  const Dims batch =
      broadcast_shapes(broadcast_shapes(batch_of(given.query), batch_of(given.key)), batch_of(given.value));
  for (Tensor* x : {&given.query, &given.key, &given.value}) {
    *x = expand(detached(*x), replace_axes(*x, 0, x->rank() - 2, batch));
  }
  if (given.bias) given.bias = expand(given.bias, shape_of_scores(given.query, given.key));
  return given;
}

// For a backward pass that is itself recorded.
Tensor gradient_through_weights(const AttentionOperands& operands, Input g, size_t input) {
  const AttentionOperands given = all_widened(operands);
  const Tensor weights = weights_of(given, given.scale);
  if (input == AttentionPass::kValue) return batched_matmul(transposed(weights), g);
  const Tensor pulls = batched_matmul(g, transposed(given.value));
  const Tensor slopes = weights * (pulls - reduce(Prim::ReduceSum, weights * pulls, {-1}, true)) * given.scale;
  return input == AttentionPass::kQuery ? batched_matmul(slopes, given.key)
                                        : batched_matmul(transposed(slopes), given.query);
}

Tensor fused_attention(const AttentionOperands& given) {
  if (!tracks({given.query, given.key, given.value})) return attend(broadcast(given), false);
  const int64_t width = given.value.size(-1);
  const Tensor packed = attend(broadcast(given), true);
  const auto rule =
      [width, is_causal = given.is_causal, scale = given.scale, query = Saved(given.query), key = Saved(given.key),
       value = Saved(given.value), bias = given.bias ? Saved(given.bias) : Saved(),
       statistics = Saved(contiguous_copy(slice(packed, -1, width, width + 2)))](Input g, size_t input, Input result) {
        const AttentionOperands operands{query.get(), key.get(), value.get(), bias.get(), is_causal, scale};
        if (grad_enabled()) return gradient_through_weights(operands, g, input);
        const Tensor rows = cat({statistics.get(), reduce(Prim::ReduceSum, result * g, {-1}, true)}, -1);
        if (input == AttentionPass::kQuery) return query_gradient(broadcast(operands), g, rows);
        // The second call gives the same node as the first.
        const Tensor both = key_and_value_gradients(broadcast(operands), g, rows);
        return input == AttentionPass::kKey ? slice(both, -1, 0, -width) : slice(both, -1, -width, INT64_MAX);
      };
  return record(contiguous_copy(slice(packed, -1, 0, width)), {given.query, given.key, given.value}, rule, true);
}

bool can_fuse(const AttentionOperands& given) {
  const bool on_gpu = is_gpu(given.query.device());
  const auto fits = [&](Input x) { return x.numel() > 0 && (on_gpu || x.size(-1) <= AttentionOperands::kWidestHead); };
  const bool has_kernel = on_gpu || given.query.size(-2) >= AttentionOperands::kFewestQueriesInLanes ||
                          (AttentionOperands::is_short(given.query.sizes(), given.value.sizes()) &&
                           !tracks({given.query, given.key, given.value}));
  return fits(given.query) && fits(given.key) && fits(given.value) && has_kernel &&
         given.query.size(-1) == given.key.size(-1) && given.key.size(-2) == given.value.size(-2) &&
         !(given.bias && tracks({given.bias}));
}

// Where PyTorch has a fused kernel, the result is laid out like the query, and programs view it accordingly.
bool follows_query(Input query, Input key, Input value, bool grouped) {
  const auto fits = [&](Input x) {
    const int64_t alike = x.rank() - (grouped ? 3 : 2);
    return x.rank() == query.rank() && x.size(-1) == query.size(-1) && x.strides().back() == 1 && x.numel() > 0 &&
           x.sizes().slice(0, alike) == query.sizes().slice(0, alike);
  };
  return query.rank() <= 4 && fits(query) && fits(key) && fits(value);
}

// The same gradients as cuDNN's, for a backward pass that is itself recorded.
Tensor recorded_gradient(const VendorAttentionCall& call, Input g, size_t input) {
  if (call.seed) fail("attention with dropout has no second derivative in 16-bit floats on a GPU");
  const int64_t run = heads_served(call.key, call.query);
  const AttentionOperands given{in_runs(call.query, run),  unsqueeze(call.key, -3),
                                unsqueeze(call.value, -3), call.bias ? in_runs(widened(call.bias), run) : Tensor(),
                                call.how.is_causal,        std::bit_cast<double>(call.how.scale_bits)};
  const Tensor gradient = gradient_through_weights(given, in_runs(widened(g), run), input);
  return input == AttentionPass::kQuery ? flatten(gradient, -4, -3) : reduce(Prim::ReduceSum, gradient, {-3}, false);
}

// Absent unless a GPU's library has kernels for it. The arguments have been checked.
Tensor vendor_attention(Input query, Input key, Input value, Input mask, double probability, bool causal,
                        double scale) {
  if (!is_gpu(query.device()) || !is_half(query.dtype()) || query.rank() != 4 || key.sizes() != value.sizes() ||
      !follows_query(query, key, value, true) || key.size(1) > query.size(1) || query.size(1) % key.size(1) != 0 ||
      !(probability >= 0 && probability < 1) || (mask && (mask.dtype() == DType::Float32 || tracks({mask})))) {
    return {};
  }
  const bool is_tracked = tracks({query, key, value});
  Dims order = axes_by_stride(query.sizes().slice(0, 3), query.strides().slice(0, 3));
  order.push_back(3);
  VendorAttentionCall call{detached(query), detached(key), detached(value), {}, {}, {}};
  call.how = {order, std::bit_cast<int64_t>(scale), probability == 0 ? 0 : std::bit_cast<int64_t>(probability), causal,
              is_tracked};
  if (mask) {
    const Tensor distinct = without_repeats(expand(mask, replace_axes(query, 3, 4, {key.size(2)})));
    call.bias = mask.dtype() == DType::Bool
                    ? apply(Prim::Select, query.dtype(), {distinct, number(0), number(-kRealInfinity)})
                    : distinct;
    // cuDNN 9.19 takes a bias with one row for all queries, and then gives wrong gradients.
    call.bias =
        expand(call.bias, replace_axes(call.bias, 2, 4, {is_tracked ? query.size(2) : call.bias.size(2), key.size(2)}));
  }
  if (probability != 0) call.seed = full({kSeedWords}, 0, DType::Int64);
  if (!call.is_supported()) return {};
  if (call.seed) call.seed = random_integers({kSeedWords}) & int64_t{UINT32_MAX - 3};
  Tensor packed = call.run();
  if (!is_tracked) return packed;
  const auto save = [](Input x) { return x ? Saved(x) : Saved(); };
  return record(call.result_in(packed), {query, key, value},
                [how = call.how, saved = std::array{save(query), save(key), save(value), save(call.bias),
                                                    save(call.seed), save(packed)}](Input g, size_t input, Input) {
                  const VendorAttentionCall again{saved[0].get(), saved[1].get(), saved[2].get(),
                                                  saved[3].get(), saved[4].get(), how};
                  return grad_enabled() ? recorded_gradient(again, g, input)
                                        : again.gradient_of(input, saved[5].get(), g);
                });
}

Tensor attention(Input query, Input key, Input value, Input mask, double probability, bool causal,
                 std::optional<double> scale, bool grouped) {
  for (const Tensor& x : {query, key, value}) {
    if (x.dtype() != query.dtype()) fail("attention: query is {}, but key or value is {}", query.dtype(), x.dtype());
    if (x.rank() < 2) {
      fail("attention: query, key and value need at least 2 dimensions, but one has shape {}", x.sizes());
    }
  }
  if (mask && causal) fail("attention: attn_mask must not be given when is_causal is true");
  if (!is_floating(query.dtype())) real_input("attention", query);
  AttentionOperands given{as_factor(query), as_factor(key), as_factor(value),
                          mask ? bias_from(mask, query.dtype()) : Tensor(), causal};
  const int64_t key_run = grouped ? heads_served(key, query) : 1;
  const int64_t value_run = grouped ? heads_served(value, query) : 1;
  const int64_t run = std::gcd(key_run, value_run);
  if (key_run != run) given.key = repeat_elements(given.key, key.rank() - 3, key_run / run);
  if (value_run != run) given.value = repeat_elements(given.value, value.rank() - 3, value_run / run);
  if (mask) {
    const Dims scores = shape_of_scores(query, run > 1 ? slice(key, -3, 0, 1) : given.key);
    if (broadcast_shapes(scores, mask.sizes()) != scores) {
      fail("attention: attn_mask {} does not fit scores of shape {}", mask.sizes(), scores);
    }
  }
  const double factor = scale.value_or(1 / std::sqrt(std::max<int64_t>(query.size(-1), 1)));
  if (grouped || key.rank() < 3 || query.rank() < 3 || key.size(-3) == query.size(-3)) {
    if (Tensor result = vendor_attention(query, key, value, mask, probability, causal, factor)) return result;
  }
  if (run > 1) {
    given = {in_runs(given.query, run), unsqueeze(given.key, -3), unsqueeze(given.value, -3), in_runs(given.bias, run),
             causal};
  }

  Tensor result;
  if (probability != 0 || !can_fuse(given)) {
    result = batched_matmul(dropout(weights_of(all_widened(given), factor), probability), widened(given.value));
  } else if (is_gpu(query.device())) {
    result = fused_attention({given.query, given.key, given.value, given.bias, causal, factor});
  } else {
    result = fused_attention({given.query * factor, given.key, given.value, given.bias, causal});
  }
  result = cast(run > 1 ? flatten(result, -4, -3) : result, query.dtype());
  if (query.is_contiguous() || !follows_query(query, key, value, grouped)) return result;
  return copy_in_order(result, axes_by_stride(query.sizes(), query.strides()));
}

const Operators operators{
    {"scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, "
     "float dropout_p=0, bool is_causal=False, *, float? scale=None, bool enable_gqa=False) -> Tensor",
     attention},
};

}  // namespace
}  // namespace rl
