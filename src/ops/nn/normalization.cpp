#include <limits>

#include "autograd/tape.h"
#include "ops/nn/layers.h"
#include "ops/tensor/moments.h"

namespace rl {
namespace {

using Input = const Tensor&;

Dims axes_from(int64_t first, Input x) { return all_axes(x.rank()).slice(first, x.rank()); }

// Checks a parameter, which may be absent, and gives it in the type that x is computed in.
Tensor parameter(std::string_view op, std::string_view name, Input values, Input x, const Dims& shape) {
  if (!values) return values;
  if (values.sizes() != shape) {
    fail("{}: input {} needs a {} of shape {}, not {}", op, x.sizes(), name, shape, values.sizes());
  }
  if (values.dtype() != x.dtype() && values.dtype() != compute_type(x.dtype())) {
    fail("{}: input is {}, but {} is {}", op, x.dtype(), name, values.dtype());
  }
  return widened(values);
}

Tensor channel_parameter(std::string_view op, std::string_view name, Input values, Input x) {
  const int64_t channels = x.size(1);
  if (!values) return values;
  return per_channel(
      parameter(op, name, values.numel() == channels ? reshape(values, {channels}) : values, x, {channels}), x.rank());
}

// On a GPU, memory sets the pace, and the derivatives of a norm's own steps would keep a float32 copy of its input.
bool needs_one_rule(Input x, Input weight, Input bias) {
  return is_gpu(x.device()) && x.numel() > 0 && tracks({x, weight ? weight : x, bias ? bias : x});
}

// The norm of x in x's dtype, whose derivative keeps only x and its statistics. Those are given back too.
std::pair<Tensor, Moments> with_one_rule(Input x, const Dims& axes, Input weight, Input bias, double eps) {
  std::optional<GradModeScope> untracked(std::in_place, false);
  const Moments moments(widened(x), axes);
  const Tensor inverse = moments.inverse_deviation(eps);
  const Tensor result = cast(moments.normalized(inverse, weight, bias), x.dtype());
  untracked.reset();
  const auto rule =
      [axes, eps, kept = std::array{Saved(x), Saved(moments.mean), Saved(inverse), weight ? Saved(weight) : Saved()}](
          Input gradient, size_t input, Input) {
        Tensor g = widened(gradient);
        if (input == 2) return g;
        const Tensor wide = widened(kept[0].get());
        // For a second derivative, the statistics need their history.
        const std::optional<Moments> again = grad_enabled() ? std::optional(Moments(wide, axes)) : std::nullopt;
        const Tensor inverse = again ? again->inverse_deviation(eps) : kept[2].get();
        const Tensor standard = (wide - (again ? again->mean : kept[1].get())) * inverse;
        const Tensor scale = kept[3].get();
        // A weight for each channel comes out of the sums, which are then those of the other two gradients.
        const bool is_outside = !scale || broadcast_shapes(scale.sizes(), inverse.sizes()) == inverse.sizes();
        const Tensor pull = is_outside || input == 1 ? g : g * scale;
        if (input == 1) return pull * standard;
        return (pull - kept_mean(pull, axes) - standard * kept_mean(pull * standard, axes)) *
               (is_outside && scale ? inverse * scale : inverse);
      };
  const Tensor none = full({}, 0, x.dtype());
  return {record(result, {x, weight ? weight : none, bias ? bias : none}, rule), moments};
}

// Batch norm takes its statistics over the whole batch, and instance norm over each member of it.
template <bool per_instance>
Tensor channel_norm(Input input, Input given_weight, Input given_bias, Input running_mean, Input running_variance,
                    bool use_input, double momentum, double eps) {
  const std::string_view op = per_instance ? "instance_norm" : "batch_norm";
  if (!per_instance && input.sizes() == Dims{0} && !given_weight && !given_bias) return clone(input);
  const Tensor weight = channel_parameter(op, "weight", given_weight, input);
  const Tensor bias = channel_parameter(op, "bias", given_bias, input);
  const Tensor mean = channel_parameter(op, "running_mean", running_mean, input);
  const Tensor variance = channel_parameter(op, "running_var", running_variance, input);
  const Tensor x = real_input(op, input);
  const auto finish = [&](Input result) {
    return laid_out(cast(result, input.dtype()), !per_instance && !input.is_contiguous() && is_channels_last(input));
  };
  if (!use_input) {
    if (!mean || !variance) fail("{}: running_mean and running_var must be defined in evaluation mode", op);
    // Neither depends on x, so with constant weights both fold away.
    const Tensor scale = (weight ? Operand(weight) : Operand(1)) / sqrt(variance + eps);
    const Tensor shift = bias ? bias - mean * scale : -(mean * scale);
    return finish(multiply_add(x, scale, shift));
  }
  if (x.numel() == 0) return clone(input);
  Dims axes = axes_from(2, x);
  if (!per_instance) axes.push_back(0);
  const auto [normalized, moments] = [&]() -> std::pair<Tensor, Moments> {
    if (needs_one_rule(input, weight, bias)) return with_one_rule(input, axes, weight, bias, eps);
    const Moments plain(x, axes);
    return {plain.normalized(1 / sqrt(plain.variance + eps), weight, bias), plain};
  }();
  const auto update = [&](Input running, Input old, Input observed) {
    const Tensor overall = per_instance ? kept_mean(observed, {0}) : observed;
    assign(running, reshape(old * (1 - momentum) + overall * momentum, running.sizes()));
  };
  const double count = static_cast<double>(x.numel()) / static_cast<double>(moments.mean.numel());
  Tensor result = finish(normalized);
  const GradModeScope untracked(false);
  if (mean) update(running_mean, mean, moments.mean);
  if (variance) update(running_variance, variance, moments.variance * (count / (count - 1)));
  return result;
}

Dims normalized_axes(std::string_view op, Input x, const Dims& shape) {
  const int64_t first = x.rank() - static_cast<int64_t>(shape.size());
  if (shape.empty() || first < 0 || x.sizes().slice(first, x.rank()) != shape) {
    fail("{}: normalized_shape {} must be the last sizes of input {}", op, shape, x.sizes());
  }
  return axes_from(first, x);
}

Tensor rms_norm(Input input, const Dims& shape, Input weight, std::optional<double> eps) {
  constexpr std::string_view op = "rms_norm";
  const Dims axes = normalized_axes(op, input, shape);
  const Tensor x = real_input(op, input);
  const double least =
      x.dtype() == DType::Float64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  const Tensor standard = x * (1 / sqrt(kept_mean(x * x, axes) + eps.value_or(least)));
  const Tensor scale = weight ? parameter(op, "weight", cast(weight, x.dtype()), x, shape) : weight;
  return laid_out(cast(scale ? standard * scale : standard, input.dtype()), is_channels_last(input));
}

Tensor group_norm(Input x, int64_t groups, Input weight, Input bias, double eps) {
  constexpr std::string_view op = "group_norm";
  if (groups <= 0 || x.size(1) % groups != 0) {
    fail("group_norm: the {} channels of input {} cannot be divided into {} groups", x.size(1), x.sizes(), groups);
  }
  if (x.sizes().slice(1, x.rank()).contains(0)) fail("group_norm: only the batch of input {} may be empty", x.sizes());
  for (const Tensor& given : {weight, bias}) {
    if (given) check_rank(op, "a weight or a bias", given, 1);
  }
  Dims shape = x.sizes();
  shape[1] /= groups;
  shape.insert_at(1, groups);
  const Tensor grouped = view(real_input(op, x), shape);
  const auto by_group = [&](std::string_view name, Input given) {
    Dims sizes(shape.size() - 1, 1);
    std::tie(sizes[0], sizes[1]) = std::tie(shape[1], shape[2]);
    return given ? reshape(channel_parameter(op, name, given, x), sizes) : given;
  };
  const Dims axes = axes_from(2, grouped);
  const Tensor scale = by_group("weight", weight);
  const Tensor shift = by_group("bias", bias);
  const auto normalized = [&] {
    if (needs_one_rule(x, scale, shift)) return with_one_rule(view(x, shape), axes, scale, shift, eps).first;
    const Moments moments(grouped, axes);
    return moments.normalized(moments.inverse_deviation(eps), scale, shift);
  };
  const Tensor result = clone(reshape(normalized(), x.sizes()));
  return laid_out(cast(result, x.dtype()), is_channels_last(x));
}

const Operators operators{
    {"batch_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? running_var, "
     "bool training, float momentum, float eps, bool cudnn_enabled) -> Tensor",
     channel_norm<false>, kImpure | kRepeatable},
    {"instance_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? running_var, "
     "bool use_input_stats, float momentum, float eps, bool cudnn_enabled) -> Tensor",
     channel_norm<true>, kImpure | kRepeatable},
    {"layer_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, "
     "bool cudnn_enable=True) -> Tensor",
     layer_norm},
    {"rms_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, float? eps=None) -> Tensor", rms_norm},
    {"group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, "
     "bool cudnn_enabled=True) -> Tensor",
     group_norm},
};

}  // namespace

Tensor layer_norm(Input x, const Dims& shape, Input weight, Input bias, double eps) {
  constexpr std::string_view op = "layer_norm";
  const Dims axes = normalized_axes(op, x, shape);
  const Tensor wide = real_input(op, x);
  const Tensor scale = parameter(op, "weight", weight, x, shape);
  const Tensor shift = parameter(op, "bias", bias, x, shape);
  if (needs_one_rule(x, scale, shift)) return laid_out(with_one_rule(x, axes, scale, shift, eps).first, false);
  const Moments moments(wide, axes);
  return laid_out(cast(moments.normalized(moments.inverse_deviation(eps), scale, shift), x.dtype()), false);
}

}  // namespace rl
