// Covariance and correlation between the rows of a matrix.
#include "ops/nn/layers.h"
#include "ops/tensor/moments.h"
#include "ops/tensor/rearranging.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

using Input = const Tensor&;

// `counts` says how often each observation was made, and `weights` how much it matters. Either may be absent.
Tensor covariance(Input given, int64_t correction, Input counts, Input weights) {
  if (given.rank() > 2 || given.dtype() == DType::Bool) {
    fail("cov: expected at most a matrix of numbers, but got {}{}", given.dtype(), given.sizes());
  }
  const DType dtype = floating_type(weights ? promote_types(given.dtype(), weights.dtype()) : given.dtype());
  const Tensor x = promoted(given.rank() == 2 ? given : reshape(given, {1, given.numel()}), dtype);
  if ((counts && !is_integer(counts.dtype())) || (weights && !is_floating(weights.dtype()))) {
    fail("cov: fweights must be integers, and aweights floating");
  }
  Tensor shares = full({x.size(1)}, 1, weights ? compute_type(weights.dtype()) : x.dtype());
  for (const Tensor& factor : {counts, weights}) {
    if (!factor) continue;
    if (factor.rank() > 1 || factor.numel() != x.size(1)) {
      fail("cov: weights of shape {} do not fit {} observations", factor.sizes(), x.size(1));
    }
    shares = shares * cast(factor, shares.dtype());
    raise_where((factor < 0) | eq(sum_of_all(shares), 0), number(0), kRuntimeError,
                [](int64_t /*witness*/) { return "cov: the weights must not be negative, nor all zero"; });
  }
  const Tensor total = sum_of_all(shares);
  // A mean that has drifted would count as spread.
  const Tensor wide_shares = cast(shares, DType::Float64);
  const Tensor mean =
      counts || weights ? sum_over(x * wide_shares, {1}, true) / sum_of_all(wide_shares) : precise_mean(x, {1});
  const Tensor centred = x - cast(mean, x.dtype());
  const Tensor freedom =
      weights ? total - sum_of_all(shares * widened(weights)) * correction / total : total - correction;
  const Tensor result = cast(matmul(centred, transpose(centred * shares, 0, 1)) / maximum(freedom, 0), dtype);
  return x.size(0) == 1 ? view(result, {}) : result;
}

Tensor correlation(Input x) {
  const Tensor moments = covariance(x, 1, {}, {});
  if (moments.rank() == 0) return moments / alias(moments);
  const Tensor deviations = sqrt(diagonal(moments, 0, 0, 1));
  return at_most(at_least(moments / unsqueeze(deviations, 1) / deviations, -1), 1);
}

const Operators operators{
    {"cov(Tensor self, *, int correction=1, Tensor? fweights=None, Tensor? aweights=None) -> Tensor", covariance},
    {"corrcoef(Tensor self) -> Tensor", correlation},
};

}  // namespace
}  // namespace rl
