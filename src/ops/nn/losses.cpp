// Losses that compare a prediction with its target element by element.
#include "ops/nn/losses.h"
#include <numbers>
#include "autograd/derivatives.h"
#include "ops/nn/layers.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

using Input = const Tensor&;

// Computes a formula on both in their common floating type, and rounds once at the end.
Tensor compare(std::string_view op, Input x, Input target, int64_t reduction,
               const std::function<Tensor(Input, Input)>& formula) {
  const DType dtype = result_type(x, target);
  if (!is_floating(dtype)) refuse_dtype(op, dtype);
  return reduce_losses(formula(promoted(x, dtype), promoted(target, dtype)), reduction, dtype);
}

Tensor weighted(Input losses, Input weight) {
  return weight ? losses * cast(expand(weight, losses.sizes()), losses.dtype()) : losses;
}

Tensor l1_loss(Input x, Input target, int64_t reduction) {
  const Tensor errors = abs(x - target);
  if (reduction == kMeanReduction && !is_floating(errors.dtype())) refuse_dtype("the mean of l1_loss", errors.dtype());
  return reduce_losses(errors, reduction, reduction == kNoReduction ? errors.dtype() : accumulable(errors).dtype());
}

Tensor mse_loss(Input input, Input target, int64_t reduction) {
  return compare("mse_loss", input, target, reduction, [](Input x, Input y) { return power(x - y, 2); });
}

Tensor huber(Input error, double delta) {
  return with_gradient(where(abs(error) < delta, error * error * 0.5, (abs(error) - 0.5 * delta) * delta), error,
                       [delta](Input g, Input x) { return g * at_most(at_least(x, -delta), delta); });
}

Tensor huber_loss(Input input, Input target, int64_t reduction, double delta) {
  if (delta <= 0) fail("huber_loss: delta must be positive, not {}", delta);
  if (!is_floating(input.dtype())) fail("huber_loss: the input must be floating, not {}", input.dtype());
  const auto formula = [&](Input x, Input y) { return huber(x - y, delta); };
  return cast(compare("huber_loss", input, target, reduction, formula), input.dtype());
}

Tensor smooth_l1_loss(Input input, Input target, int64_t reduction, double beta) {
  if (beta < 0) fail("smooth_l1_loss: beta must not be negative, but it is {}", beta);
  return compare("smooth_l1_loss", input, target, reduction,
                 [&](Input x, Input y) { return beta == 0 ? abs(x - y) : huber(x - y, beta) / beta; });
}

// The floor keeps the gradient of a saturated probability finite.
Tensor cross_entropy_gradient(Input g, size_t input, std::span<const Tensor> inputs) {
  constexpr double kLeastDenominator = 1e-12F;
  Input x = inputs[0];
  return input == 0 ? g * (x - inputs[1]) / at_least((1 - x) * x, kLeastDenominator) : -g * log(x / (1 - x));
}

Tensor binary_cross_entropy(Input input, Input target, Input weight, int64_t reduction) {
  if (input.dtype() != target.dtype()) {
    fail("binary_cross_entropy: input is {}, but target is {}", input.dtype(), target.dtype());
  }
  return compare("binary_cross_entropy", input, reshape(target, input.sizes()), reduction, [&](Input x, Input y) {
    raise_where(~((minimum(x, y) >= 0) & (maximum(x, y) <= 1)), number(0), kRuntimeError, [](int64_t /*witness*/) {
      return "binary_cross_entropy: all elements of input and target must be between 0 and 1";
    });
    constexpr double kLeastLogarithm = -100;
    const Tensor losses =
        (y - 1) * maximum(unary(Prim::Log1p, -x), kLeastLogarithm) - y * maximum(log(x), kLeastLogarithm);
    return weighted(with_gradient(losses, {x, y}, cross_entropy_gradient), weight);
  });
}

Tensor binary_cross_entropy_with_logits(Input input, Input target, Input weight, Input positive_weight,
                                        int64_t reduction) {
  if (!is_floating(target.dtype())) {
    fail("binary_cross_entropy_with_logits: the target must be floating, not {}", target.dtype());
  }
  const Tensor x = real_input("binary_cross_entropy_with_logits", input);
  const Tensor y = widened(target);
  const Tensor boost = positive_weight ? (positive_weight - 1) * y + 1 : Tensor();
  Tensor losses = (1 - y) * x - weighted(log_sigmoid(x), boost);
  if (positive_weight) {
    losses = with_gradient(losses, {x, y, positive_weight}, [](Input g, size_t input, std::span<const Tensor> at) {
      if (input == 1) return g * (log_sigmoid(-at[0]) - at[2] * log_sigmoid(at[0]));
      if (input == 2) return -g * at[1] * log_sigmoid(at[0]);
      return g * ((at[2] * at[1] + 1 - at[1]) * sigmoid(at[0]) - at[2] * at[1]);
    });
  } else {
    losses = with_gradient(losses, {x, y}, [](Input g, size_t input, std::span<const Tensor> at) {
      return input == 0 ? g * (sigmoid(at[0]) - at[1]) : -g * at[0];
    });
  }
  return reduce_losses(weighted(losses, weight), reduction, target.dtype());
}

Tensor kl_div(Input input, Input target, int64_t reduction, bool log_target) {
  if (!is_floating(input.dtype()) || !is_floating(target.dtype())) {
    fail("kl_div: input and target must be floating, not {} and {}", input.dtype(), target.dtype());
  }
  return compare("kl_div", input, target, reduction,
                 [&](Input x, Input y) { return log_target ? exp(y) * (y - x) : xlogy(y, y) - y * x; });
}

Tensor poisson_nll_loss(Input input, Input target, bool log_input, bool whole, double eps, int64_t reduction) {
  return compare("poisson_nll_loss", cast(input, floating_type(input.dtype())), target, reduction,
                 [&](Input x, Input y) {
                   const Tensor losses = log_input ? exp(x) - y * x : x - y * log(x + eps);
                   const Tensor stirling = y * log(y) - y + log(y * (2 * std::numbers::pi)) * 0.5;
                   return whole ? losses + where(y <= 1, 0, stirling) : losses;
                 });
}

Tensor soft_margin_loss(Input input, Input target, int64_t reduction) {
  return compare("soft_margin_loss", input, expand(cast(target, input.dtype()), input.sizes()), reduction,
                 [](Input x, Input y) { return unary(Prim::Log1p, exp(-(x * y))); });
}

Tensor hinge_embedding_loss(Input input, Input target, double margin, int64_t reduction) {
  const Tensor x = real_input("hinge_embedding_loss", input);
  return reduce_losses(where(ne(target, 1), positive_part(margin - x), 0) + where(ne(target, -1), x, 0), reduction,
                       input.dtype());
}

Tensor margin_ranking_loss(Input a, Input b, Input target, double margin, int64_t reduction) {
  const Tensor losses = positive_part(-target * (a - b) + margin);
  return reduce_losses(losses, reduction, losses.dtype());
}

const Operators operators{
    {"l1_loss(Tensor self, Tensor target, int reduction=1) -> Tensor", l1_loss, OnComplex::Distance},
    {"mse_loss(Tensor self, Tensor target, int reduction=1) -> Tensor", mse_loss},
    {"huber_loss(Tensor self, Tensor target, int reduction=1, float delta=1.0) -> Tensor", huber_loss},
    {"smooth_l1_loss(Tensor self, Tensor target, int reduction=1, float beta=1.0) -> Tensor", smooth_l1_loss},
    {"binary_cross_entropy(Tensor self, Tensor target, Tensor? weight=None, int reduction=1) -> Tensor",
     binary_cross_entropy},
    {"binary_cross_entropy_with_logits(Tensor self, Tensor target, Tensor? weight=None, Tensor? pos_weight=None, int "
     "reduction=1) -> Tensor",
     binary_cross_entropy_with_logits},
    {"kl_div(Tensor self, Tensor target, int reduction=1, *, bool log_target=False) -> Tensor", kl_div},
    {"poisson_nll_loss(Tensor input, Tensor target, bool log_input, bool full, float eps, int reduction) -> Tensor",
     poisson_nll_loss},
    {"soft_margin_loss(Tensor self, Tensor target, int reduction=1) -> Tensor", soft_margin_loss},
    {"hinge_embedding_loss(Tensor self, Tensor target, float margin=1.0, int reduction=1) -> Tensor",
     hinge_embedding_loss},
    {"margin_ranking_loss(Tensor input1, Tensor input2, Tensor target, float margin=0.0, int reduction=1) -> Tensor",
     margin_ranking_loss},
};

}  // namespace

Tensor reduce_losses(const Tensor& losses, int64_t reduction, DType dtype) {
  if (reduction == kNoReduction) return cast(losses, dtype);
  const Tensor total = sum_of_all(widened(accumulable(losses)));
  return cast(reduction == kMeanReduction ? total / losses.numel() : total, dtype);
}

}  // namespace rl
