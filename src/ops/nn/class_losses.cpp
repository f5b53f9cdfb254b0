// Losses over scores for classes.
#include "autograd/derivatives.h"
#include "graph/recorder.h"
#include "ops/nn/layers.h"
#include "ops/nn/losses.h"
#include "ops/tensor/creation.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/rearranging.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

using Input = const Tensor&;

int64_t class_axis(Input scores) { return scores.rank() > 1; }

// A weight for each class, which is 1 unless it is given.
Tensor class_weights(std::string_view op, Input scores, Input weight) {
  const int64_t classes = scores.size(class_axis(scores));
  if (!weight) return full({classes}, 1, compute_type(scores.dtype()));
  if (weight.sizes() != Dims{classes} || weight.dtype() != scores.dtype()) {
    fail("{}: weight must be {}[{}], not {}{}", op, scores.dtype(), classes, weight.dtype(), weight.sizes());
  }
  return widened(weight);
}

Tensor along_classes(Input vector, Input scores) {
  return with_trailing_axes(vector, std::max<int64_t>(scores.rank() - 2, 0));
}

// The mean is taken over the weights of the targets that count.
Tensor negative_likelihood(std::string_view op, Input input, Input logarithms, Input given, Input weight,
                           int64_t reduction, int64_t ignored, double smoothing) {
  const int64_t axis = class_axis(input);
  const Dims shape = replace_axes(input, axis, axis + 1, {});
  if (given.sizes() != shape && (input.rank() > 1 || given.sizes() != Dims{1})) {
    const bool other_batch = given.rank() == 0 || given.size(0) != input.size(0) || input.rank() == 1;
    fail_as(other_batch ? kValueError : kRuntimeError, "{}: input {} needs a target of shape {}, not {}", op,
            input.sizes(), shape, given.sizes());
  }
  if (given.dtype() != DType::Int64 && given.dtype() != DType::UInt8) {
    fail("{}: the target must hold classes as int64, not {}", op, given.dtype());
  }
  const int64_t classes = input.size(axis);
  const Tensor weights = class_weights(op, input, weight);
  const Tensor target = cast(view(given, shape), DType::Int64);
  const Tensor counts = ne(target, ignored);
  const Tensor chosen = checked_index({op, kIndexError}, where(counts, target, 0), axis, classes);
  const Tensor share = where(counts, weight ? take_slices(weights, 0, chosen) : full({}, 1, weights.dtype()), 0);
  Tensor gain = squeeze(take_along(logarithms, axis, unsqueeze(chosen, axis)), axis) * share;
  if (smoothing > 0) {
    gain = gain * (1 - smoothing) +
           sum_over(logarithms * along_classes(weights, input), {axis}) * (smoothing / static_cast<double>(classes));
  }
  const Tensor losses = as_contiguous(where(counts, -gain, 0));
  if (reduction != kMeanReduction) return reduce_losses(losses, reduction, input.dtype());
  return cast(sum_of_all(losses) / sum_of_all(share), input.dtype());
}

Tensor nll_loss(Input x, Input target, Input weight, int64_t reduction, int64_t ignored) {
  if (x.rank() == 0) fail_as(kValueError, "nll_loss: the input needs at least one dimension");
  return negative_likelihood("nll_loss", x, real_input("nll_loss", x), target, weight, reduction, ignored, 0);
}

// A target with the shape of the input holds probabilities.
Tensor cross_entropy(Input x, Input target, Input weight, int64_t reduction, int64_t ignored, double smoothing) {
  constexpr std::string_view op = "cross_entropy";
  if (smoothing > 1) fail("cross_entropy: label_smoothing must be between 0 and 1, not {}", smoothing);
  const int64_t axis = class_axis(x);
  const auto classes = static_cast<double>(x.size(axis));
  const Tensor logarithms = softmax_along(real_input(op, x), axis, true);
  if (target.sizes() != x.sizes()) {
    return negative_likelihood(op, x, logarithms, target, weight, reduction, ignored, smoothing);
  }
  if (!is_floating(target.dtype()) || ignored >= 0) {
    fail("cross_entropy: a target with the input's shape must hold floating probabilities, and takes no ignore_index");
  }
  const Tensor shares = smoothing > 0 ? widened(target) * (1 - smoothing) + smoothing / classes : widened(target);
  const Tensor gain = sum_over(logarithms * shares * along_classes(class_weights(op, x, weight), x), {axis});
  return reduce_losses(-gain, reduction, result_type(x, target));
}

// The scores as a batch of rows.
Tensor score_rows(std::string_view op, Input x) {
  if (x.rank() > 2 || length_of(x, -1) == 0) {
    fail("{}: expected a vector or a matrix of scores, but got shape {}", op, x.sizes());
  }
  return reshape(real_input(op, x), {-1, length_of(x, -1)});
}

Tensor multi_margin_loss(Input input, Input target, double degree, double margin, Input weight, int64_t reduction) {
  constexpr std::string_view op = "multi_margin_loss";
  const Tensor x = score_rows(op, input);
  if ((degree != 1 && degree != 2) || target.rank() > 1 || target.numel() != x.size(0)) {
    fail("multi_margin_loss: p={} must be 1 or 2, and target {} must hold a class for each row of {}", degree,
         target.sizes(), input.sizes());
  }
  const Tensor chosen = checked_index({op, kRuntimeError}, reshape(target, {x.size(0), 1}), 1, x.size(1));
  const Tensor excess = margin - take_along(x, 1, chosen) + x;
  const Tensor terms = power(where((excess > 0) & ne(iota(x.size(1)), chosen), excess, 0), degree);
  const Tensor losses =
      sum_over(terms * take_slices(class_weights(op, cast(x, input.dtype()), weight), 0, chosen), {1}) / x.size(1);
  return reduce_losses(view(losses, target.sizes()), reduction, input.dtype());
}

// Each row of the target lists its classes, up to the first -1.
Tensor multilabel_margin_loss(Input input, Input target, int64_t reduction) {
  constexpr std::string_view op = "multilabel_margin_loss";
  const Tensor x = score_rows(op, input);
  if (at_least_vector(target).sizes() != at_least_vector(input).sizes()) {
    fail("{}: target {} must have the shape of input {}", op, target.sizes(), input.sizes());
  }
  if (target.dtype() != DType::Int64) fail("{}: the target must be int64, not {}", op, target.dtype());
  const Tensor labels = reshape(target, x.sizes());
  const Tensor listed = scan(Prim::ReduceMin, labels, 1) >= 0;
  const Tensor chosen = checked_index({op, kRuntimeError}, where(eq(labels, -1), 0, labels), 1, x.size(1));
  const Tensor is_label =
      reduce(Prim::ReduceMax, eq(unsqueeze(chosen, 2), iota(x.size(1))) & unsqueeze(listed, 2), {1}, true);
  const Tensor excess = 1 - unsqueeze(take_along(x, 1, chosen), 2) + unsqueeze(x, 1);
  const Tensor losses = sum_over(where((excess > 0) & unsqueeze(listed, 2) & ~is_label, excess, 0), {1, 2}) / x.size(1);
  return reduce_losses(input.rank() == 2 ? losses : view(losses, {}), reduction, input.dtype());
}

Tensor lengths_from(const Value& given, int64_t batch, int64_t limit) {
  const Tensor lengths = flatten(given.is_tensor() ? given.as_tensor() : tensor_from_data(given, DType::Int64));
  if (lengths.numel() != batch || !is_integer(lengths.dtype())) {
    fail("ctc_loss: expected an integer length for each of {} sequences", batch);
  }
  raise_where((lengths < 0) | (lengths > limit), lengths, kRuntimeError,
              [limit](int64_t bad) { return format("ctc_loss: the length {} is not between 0 and {}", bad, limit); });
  return unsqueeze(cast(lengths, DType::Int64), 1);
}

// The labels of each sequence, [N, longest], from targets that lie end to end.
Tensor separated(Input targets, Input lengths) {
  const int64_t longest = reduce(Prim::ReduceMax, lengths, {0, 1}, false).item().to_int();
  raise_where(ne(sum_of_all(lengths), targets.numel()), number(0), kRuntimeError,
              [](int64_t /*witness*/) { return "ctc_loss: target_lengths must add up to the length of the targets"; });
  return take_slices(targets, 0, scan(Prim::ReduceSum, lengths, 0) - lengths + iota(longest));
}

// The forward algorithm of Graves et al. The states are the labels with a blank before, between and after them.
Tensor ctc_loss(Input input, Input targets, const Value& input_lengths, const Value& target_lengths, int64_t blank,
                int64_t reduction, bool zero_infinity) {
  // Stands for the logarithm of 0, whose infinity would make the gradients NaN.
  constexpr double kImpossible = -1e30;
  const Tensor scores = real_input("ctc_loss", input.rank() == 2 ? unsqueeze(input, 1) : input);
  if (scores.rank() != 3 || scores.numel() == 0 || blank < 0 || blank >= scores.size(2) || targets.rank() > 2 ||
      (targets.rank() == 2 && targets.size(0) != scores.size(1))) {
    fail("ctc_loss: log_probs {}, targets {} and blank={} do not fit each other", input.sizes(), targets.sizes(),
         blank);
  }
  const int64_t batch = scores.size(1);
  const Tensor durations = lengths_from(input_lengths, batch, scores.size(0));
  const Tensor lengths = lengths_from(target_lengths, batch, targets.size(-1));
  const Tensor rows = cast(targets.rank() == 2 ? targets : separated(targets, lengths), DType::Int64);
  const Tensor labels =
      checked_index({"ctc_loss", kRuntimeError}, where(iota(rows.size(1)) < lengths, rows, blank), 2, scores.size(2));
  const Tensor states = pad_axis(flatten(pad_axis(unsqueeze(labels, 2), 2, 1, 0, blank), 1, 2), 1, 0, 1, blank);
  const auto shifted = [](Input x, int64_t by, Scalar fill) {
    return slice(pad_axis(x, 1, by, 0, fill), 1, 0, x.size(1));
  };
  const Tensor may_skip = ne(states, shifted(states, 2, blank));
  Tensor paths = pad_axis(full({batch, 1}, 0, scores.dtype()), 1, 0, states.size(1) - 1, kImpossible);
  for (int64_t time = 0; time < scores.size(0); ++time) {
    const Tensor ways =
        stack({paths, shifted(paths, 1, kImpossible), where(may_skip, shifted(paths, 2, kImpossible), kImpossible)}, 0);
    const Tensor next = logsumexp(ways, Dims{0}, false) + take_along(select(scores, 0, time), 1, states);
    paths = where(durations > time, at_least(next, kImpossible), paths);
    Recorder::current().flush_if_long();
  }
  const Tensor ends = take_along(pad_axis(paths, 1, 1, 0, kImpossible), 1, lengths * 2 + iota(2));
  Tensor likelihood = logsumexp(ends, Dims{1}, false);
  if (tracks({scores})) {
    // PyTorch's gradient has this term, whose value is 0, and which a log_softmax before the loss cancels.
    const Tensor chances = exp(scores) - exp(detached(scores));
    const Tensor within = unsqueeze(transpose(iota(scores.size(0)) < durations, 0, 1), 2);
    likelihood = likelihood - reduce(Prim::ReduceSum, where(within, chances, 0), {0, 2}, false);
  }
  Tensor losses = where(likelihood < kImpossible / 2, zero_infinity ? 0 : kRealInfinity, -likelihood);
  if (reduction == kMeanReduction) losses = losses / maximum(select(lengths, 1, 0), 1);
  return reduce_losses(input.rank() == 2 ? view(losses, {}) : losses, reduction, input.dtype());
}

#define RL_CLASSES "(Tensor self, Tensor target, Tensor? weight=None, int reduction=1, int ignore_index=-100"
#define RL_CTC "int blank=0, int reduction=1, bool zero_infinity=False) -> Tensor"

const Operators operators{
    {"nll_loss" RL_CLASSES ") -> Tensor", nll_loss},
    {"nll_loss2d" RL_CLASSES ") -> Tensor", nll_loss},
    {"nll_loss_nd" RL_CLASSES ") -> Tensor", nll_loss},
    {"cross_entropy_loss" RL_CLASSES ", float label_smoothing=0.0) -> Tensor", cross_entropy},
    {"multi_margin_loss(Tensor self, Tensor target, Scalar p=1, Scalar margin=1, Tensor? weight=None, int reduction=1) "
     "-> Tensor",
     multi_margin_loss},
    {"multilabel_margin_loss(Tensor self, Tensor target, int reduction=1) -> Tensor", multilabel_margin_loss},
    {"ctc_loss(Tensor log_probs, Tensor targets, Tensor input_lengths, Tensor target_lengths, " RL_CTC, ctc_loss,
     kTakesCpuTensors},
    {"ctc_loss(Tensor log_probs, Tensor targets, int[] input_lengths, int[] target_lengths, " RL_CTC, ctc_loss,
     kTakesCpuTensors},
};

#undef RL_CLASSES
#undef RL_CTC

}  // namespace
}  // namespace rl
