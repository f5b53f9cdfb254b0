// Distances and similarities between vectors, the losses on them, and rescaling by norms.
#include "ops/nn/layers.h"
#include "ops/nn/losses.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/rearranging.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

using Input = const Tensor&;

Tensor cosine_similarity(Input a, Input b, int64_t axis, double eps) {
  const DType dtype = result_type(a, b);
  if (!is_floating(dtype) || eps < 0) {
    fail("cosine_similarity: the dtype {} must be floating, and eps={} not negative", dtype, eps);
  }
  const Dims shape = broadcast_shapes(a.sizes(), b.sizes());
  const auto unit = [&](Input given) {
    const Tensor x = expand(promoted(given, dtype), shape);
    return x / at_least(vector_norm(x, 2, Dims{axis}, true), eps);
  };
  return cast(sum_over(unit(a) * unit(b), {axis}), dtype);
}

Tensor pairwise_distance(Input a, Input b, double order, double eps, bool keep) {
  return vector_norm(a - b + eps, order, Dims{-1}, keep);
}

// The norms of the rows, which may be empty.
Tensor row_lengths(std::string_view op, Input rows, double order) {
  if (order < 0) fail("{}: p must not be negative, but it is {}", op, order);
  return vector_norm(rows, rows.size(-1) == 0 ? 1 : order, Dims{-1}, false);
}

// The numbers are PyTorch's.
enum class Distances : uint8_t { AsSuits, ByProduct, ByDifferences };

// A product cancels badly, so where PyTorch would choose one, we do only if the vectors are too long for the other way.
Tensor cdist(Input a, Input b, double order, Distances way) {
  constexpr int64_t kShortVector = 32;
  constexpr int64_t kFewVectors = 25;
  constexpr int64_t kFewFeatures = 8;
  if (a.rank() < 2 || b.rank() < 2 || a.size(-1) != b.size(-1) || a.dtype() != b.dtype()) {
    fail("cdist: expected matrices with one dtype and one width, but got {}{} and {}{}", a.dtype(), a.sizes(),
         b.dtype(), b.sizes());
  }
  const bool suits_product = a.size(-1) > kShortVector && std::max(a.size(-2), b.size(-2)) > kFewVectors;
  if (order == 2 && way != Distances::ByDifferences && suits_product && is_floating(a.dtype()) && !is_half(a.dtype())) {
    const auto squares = [](Input x) { return sum_over(x * x, {-1}, true); };
    const Tensor products = batched_matmul(a * -2, transpose(b, -1, -2));
    return root(positive_part(products + squares(a) + transpose(squares(b), -1, -2)), 2);
  }
  // Vectors that are too short to fill a register share it with the other vectors of b.
  const bool is_short = a.size(-1) < kFewFeatures && b.size(-2) > kFewVectors;
  const Tensor others = is_short ? transpose(contiguous_copy(transpose(b, -1, -2)), -1, -2) : b;
  return as_contiguous(row_lengths("cdist", unsqueeze(others, -3) - unsqueeze(a, -2), order));
}

Tensor pdist(Input x, double order) {
  check_rank("pdist", "the input", x, 2);
  const Tensor pairs = triangle_indices(x.size(0), x.size(0), 1, true);
  return row_lengths("pdist", take_slices(x, 0, select(pairs, 0, 0)) - take_slices(x, 0, select(pairs, 0, 1)), order);
}

Tensor cosine_embedding_loss(Input a, Input b, Input target, double margin, int64_t reduction) {
  if (target.rank() > 1 || a.rank() != target.rank() + 1 || b.rank() != a.rank()) {
    fail("cosine_embedding_loss: target {} does not fit inputs {} and {}", target.sizes(), a.sizes(), b.sizes());
  }
  constexpr double kEpsilon = 1e-12;
  const auto dot = [](Input x, Input y) { return sum_over(accumulable(widened(x) * y), {-1}); };
  const Tensor cosine = dot(a, b) / sqrt((dot(a, a) + kEpsilon) * (dot(b, b) + kEpsilon));
  const Tensor losses = where(eq(target, 1), 1 - cosine, where(eq(target, -1), positive_part(cosine - margin), 0));
  return reduce_losses(losses, reduction, floating_type(result_type(a, b)));
}

Tensor triplet_margin_loss(Input anchor, Input positive, Input negative, double margin, double order, double eps,
                           bool swap, int64_t reduction) {
  if (positive.rank() != anchor.rank() || negative.rank() != anchor.rank()) {
    fail("triplet_margin_loss: shapes {}, {} and {} must have one rank", anchor.sizes(), positive.sizes(),
         negative.sizes());
  }
  const auto distance = [&](Input a, Input b) { return pairwise_distance(a, b, order, eps, false); };
  const Tensor far =
      swap ? minimum(distance(anchor, negative), distance(positive, negative)) : distance(anchor, negative);
  const Tensor losses = positive_part(margin + distance(anchor, positive) - far);
  return reduce_losses(losses, reduction, losses.dtype());
}

// The norm of each slice along an axis, shaped to broadcast over x.
Tensor slice_norms(Input x, double order, int64_t axis) {
  // The added axis keeps the list from being empty, which would mean all of them.
  Dims others = all_axes(x.rank() + 1);
  others.erase_at(wrap_axis(axis, x.rank()));
  return squeeze(vector_norm(unsqueeze(x, -1), order, others, true), -1);
}

// Here -1 means the norm of the whole.
Tensor norm_except_dim(Input x, int64_t order, int64_t axis) {
  const auto p = static_cast<double>(order);
  return axis == -1 ? vector_norm(x, p, std::nullopt, false) : slice_norms(x, p, axis);
}

// What brings a norm down to the limit, and leaves a smaller one alone.
Tensor limiting_factor(Input norms, double limit) { return where(norms > limit, limit / (norms + 1e-7), 1); }

Tensor renorm(Input x, double order, int64_t axis, double limit) {
  if (order <= 0 || limit < 0 || x.rank() < 2) {
    fail("renorm: needs a positive p, a maxnorm that is not negative and 2 dimensions, but got {}, {} and shape {}",
         order, limit, x.sizes());
  }
  return as_contiguous(cast(x * limiting_factor(slice_norms(real_input("renorm", x), order, axis), limit), x.dtype()));
}

Tensor renorm_embeddings(Input weight, Input indices, double limit, double order) {
  check_rank("embedding_renorm_", "the weight", weight, 2);
  const Tensor rows = read_indexed(weight, {indices});
  const Tensor factors = limiting_factor(vector_norm(widened(rows), order, Dims{-1}, true), limit);
  write_indexed(weight, {indices}, cast(rows * factors, weight.dtype()), false);
  return weight;
}

const Operators operators{
    {"cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08) -> Tensor", cosine_similarity},
    {"pairwise_distance(Tensor x1, Tensor x2, float p=2.0, float eps=1e-06, bool keepdim=False) -> Tensor",
     pairwise_distance},
    {"cdist(Tensor x1, Tensor x2, float p=2.0, int? compute_mode=None) -> Tensor",
     +[](Input a, Input b, double order, std::optional<int64_t> mode) {
       if (mode.value_or(0) < 0 || mode.value_or(0) > 2) fail("cdist: {} is not a compute_mode", *mode);
       return cdist(a, b, order, static_cast<Distances>(mode.value_or(0)));
     }},
    {"cdist(Tensor x1, Tensor x2, float p=2.0, str compute_mode='use_mm_for_euclid_dist_if_necessary') -> Tensor",
     +[](Input a, Input b, double order, const std::string& mode) {
       if (mode != "use_mm_for_euclid_dist_if_necessary" && mode != "use_mm_for_euclid_dist" &&
           mode != "donot_use_mm_for_euclid_dist") {
         fail_as(kValueError, "cdist: '{}' is not a compute_mode", mode);
       }
       return cdist(a, b, order, mode.starts_with("donot") ? Distances::ByDifferences : Distances::AsSuits);
     }},
    {"pdist(Tensor self, float p=2.0) -> Tensor", pdist},
    {"dist(Tensor self, Tensor other, Scalar p=2) -> Tensor",
     +[](Input a, Input b, double order) { return vector_norm(a - b, order, std::nullopt, false); },
     OnComplex::Distance},
    {"cosine_embedding_loss(Tensor input1, Tensor input2, Tensor target, float margin=0.0, int reduction=1) -> Tensor",
     cosine_embedding_loss},
    {"triplet_margin_loss(Tensor anchor, Tensor positive, Tensor negative, float margin=1.0, float p=2.0, float "
     "eps=1e-06, bool swap=False, int reduction=1) -> Tensor",
     triplet_margin_loss},
    {"norm_except_dim(Tensor v, int pow=2, int dim=0) -> Tensor", norm_except_dim},
    {"_weight_norm(Tensor v, Tensor g, int dim=0) -> Tensor",
     +[](Input v, Input g, int64_t axis) { return as_contiguous(v * (g / norm_except_dim(v, 2, axis))); }},
    {"renorm(Tensor self, Scalar p, int dim, Scalar maxnorm) -> Tensor", renorm, kExactOut},
    {"embedding_renorm_(Tensor self, Tensor indices, float max_norm, float norm_type) -> Tensor", renorm_embeddings,
     kImpure | kNoGradient},
};

}  // namespace
}  // namespace rl
