#include <cmath>
#include <numbers>

#include "autograd/derivatives.h"
#include "ops/nn/layers.h"

namespace rl {
namespace {

using Input = const Tensor&;

constexpr double kSeluAlpha = 1.6732632423543772;
constexpr double kSeluScale = 1.0507009873554805;

// Applies a formula to a floating tensor, and rounds once at the end.
Tensor real_function(std::string_view op, Input x, const std::function<Tensor(Input)>& formula) {
  return cast(formula(real_input(op, x)), x.dtype());
}

// For a formula that is then given its derivative whole, so that a backward pass keeps one array and not each step's.
Tensor untracked(const std::function<Tensor()>& formula) {
  const GradModeScope scope(false);
  return formula();
}

Tensor log1p(Input x) { return unary(Prim::Log1p, x); }

Tensor scaled(Input x, double factor) { return factor == 1 ? x : x * factor; }

void refuse_bools(std::string_view op, Input x) {
  if (x.dtype() == DType::Bool) refuse_dtype(op, x.dtype());
}

// The bounds take the tensor's dtype, and never promote it.
Tensor hardtanh(Input x, Scalar low, Scalar high) {
  refuse_bools("hardtanh", x);
  const auto outside = [&](Scalar bound) {
    return bound.to_int() < Scalar::lowest(x.dtype()).to_int() || bound.to_int() > Scalar::highest(x.dtype()).to_int();
  };
  if (is_integer(x.dtype()) && (outside(low) || outside(high))) {
    fail("hardtanh: the bounds {} and {} do not fit {}", low, high, x.dtype());
  }
  Tensor result = untracked(
      [&] { return apply(Prim::Min, x.dtype(), {apply(Prim::Max, x.dtype(), {x, number(low)}), number(high)}); });
  if (!tracks({x})) return result;
  const auto rule = [low, high](Input g, size_t, Input y) {
    const auto is_at = [&](Scalar bound) { return eq(y, cast(number(bound), y.dtype())); };
    return where(is_at(low) | is_at(high), 0, g);
  };
  return with_role(record(result, {x}, rule, /*keeps_result=*/true), AutogradNode::Role::Masks);
}

Tensor threshold(Input x, Scalar limit, Scalar value) {
  refuse_bools("threshold", x);
  const Tensor below = apply(Prim::Le, compute_type(x.dtype()), {x, number(limit)});
  return apply(Prim::Select, x.dtype(), {below, number(value), x});
}

Tensor leaky_relu(Input input, double slope) {
  return real_function("leaky_relu", input, [&](Input x) { return where(x > 0, x, x * slope); });
}

Tensor prelu(Input input, Input weight) {
  const int64_t channels = input.rank() > 1 ? input.size(1) : 1;
  if (weight.rank() > 1 || (weight.numel() != 1 && weight.numel() != channels)) {
    fail("prelu: weight {} must hold one slope, or one for each channel of input {}", weight.sizes(), input.sizes());
  }
  if (weight.dtype() != input.dtype()) fail("prelu: input is {}, but weight is {}", input.dtype(), weight.dtype());
  const Tensor slopes = input.rank() > 1 ? per_channel(weight, input.rank()) : reshape(weight, {});
  return real_function("prelu", input, [&](Input x) { return where(x > 0, x, where(x > 0, 0, x) * widened(slopes)); });
}

Tensor elu(Input input, double alpha, double scale, double input_scale) {
  return real_function("elu", input, [&](Input x) {
    const Tensor result =
        where(x > 0, scaled(x, scale), scaled(unary(Prim::Expm1, scaled(x, input_scale)), alpha * scale));
    return with_gradient(result, x, [=](Input g, Input at) {
      return g * where(at <= 0, scaled(exp(scaled(at_most(at, 0), input_scale)), alpha * scale * input_scale), scale);
    });
  });
}

Tensor celu(Input x, double alpha) {
  if (alpha == 0) fail("celu: alpha must not be 0");
  return elu(x, alpha, 1, 1 / alpha);
}

Tensor silu(Input input) {
  return real_function("silu", input, [](Input x) {
    return with_gradient(untracked([&] { return x * sigmoid(x); }), x, [](Input g, Input at) {
      const Tensor gate = sigmoid(at);
      return g * (gate * (at * (1 - gate) + 1));
    });
  });
}

Tensor mish(Input input) {
  constexpr int kSaturated = 20;  // beyond this the tanh is 1, and the exp would overflow
  return real_function("mish", input, [](Input x) { return x * tanh(log1p(exp(minimum(x, kSaturated)))); });
}

Tensor hardsigmoid(Input input) {
  return real_function("hardsigmoid", input, [](Input x) {
    return with_gradient(hardtanh(x + 3, 0, 6) / 6, x, [](Input g, Input at) { return where(abs(at) < 3, g / 6, 0); });
  });
}

Tensor hardswish(Input input) {
  return real_function("hardswish", input, [](Input x) {
    return with_gradient(x * hardtanh(x + 3, 0, 6) / 6, x,
                         [](Input g, Input at) { return where(at <= -3, 0, where(at < 3, g * (at / 3 + 0.5), g)); });
  });
}

Tensor softplus(Input input, double beta, double limit) {
  return real_function("softplus", input, [&](Input x) {
    const Tensor result = untracked([&] {
      const Tensor smooth = log1p(exp(scaled(x, beta)));
      return where(scaled(x, beta) > limit, x, beta == 1 ? smooth : smooth / beta);
    });
    return with_gradient(result, x, [=](Input g, Input at) {
      return where(scaled(at, beta) > limit, g, g * sigmoid(scaled(at, beta)));
    });
  });
}

Tensor glu(Input input, int64_t axis) {
  if (input.rank() == 0 || input.size(axis) % 2 != 0) {
    fail("glu: dimension {} of shape {} cannot be halved", axis, input.sizes());
  }
  const int64_t half = input.size(axis) / 2;
  return real_function("glu", input,
                       [&](Input x) { return slice(x, axis, 0, half) * sigmoid(slice(x, axis, half, 2 * half)); });
}

template <bool logarithmic>
Tensor softmax(Input input, int64_t axis, std::optional<DType> dtype) {
  const Tensor result = real_function("softmax", cast(input, dtype.value_or(input.dtype())),
                                      [&](Input x) { return softmax_along(x, axis, logarithmic); });
  return laid_out(result, false);
}

template <bool logarithmic>
Tensor softmax_by_flag(Input x, int64_t axis, bool half_to_float) {
  if (half_to_float) fail("softmax: half_to_float is not available on the CPU");
  return softmax<logarithmic>(x, axis, std::nullopt);
}

Tensor hardshrink(Input input, double limit) {
  return real_function("hardshrink", input, [&](Input x) { return where(abs(x) <= limit, 0, x); });
}

Tensor softshrink(Input input, double limit) {
  if (limit < 0) fail("softshrink: lambd must not be negative, but it is {}", limit);
  return real_function("softshrink", input,
                       [&](Input x) { return where(abs(x) <= limit, 0, where(x > 0, x - limit, x + limit)); });
}

const Operators operators{
    {"relu(Tensor self) -> Tensor", relu},
    {"relu6(Tensor self) -> Tensor", +[](Input x) { return hardtanh(x, 0, 6); }},
    {"hardtanh(Tensor self, Scalar min_val=-1, Scalar max_val=1) -> Tensor", hardtanh},
    {"threshold(Tensor self, Scalar threshold, Scalar value) -> Tensor", threshold},
    {"leaky_relu(Tensor self, Scalar negative_slope=0.01) -> Tensor", leaky_relu},
    {"prelu(Tensor self, Tensor weight) -> Tensor", prelu},
    {"elu(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1) -> Tensor", elu},
    {"selu(Tensor self) -> Tensor", +[](Input x) { return elu(x, kSeluAlpha, kSeluScale, 1); }},
    {"celu(Tensor self, Scalar alpha=1) -> Tensor", celu},
    {"gelu(Tensor self, *, str approximate='none') -> Tensor", gelu},
    {"silu(Tensor self) -> Tensor", silu},
    {"mish(Tensor self) -> Tensor", mish},
    {"hardsigmoid(Tensor self) -> Tensor", hardsigmoid},
    {"hardswish(Tensor self) -> Tensor", hardswish},
    {"softplus(Tensor self, Scalar beta=1, Scalar threshold=20) -> Tensor", softplus},
    {"log_sigmoid(Tensor self) -> Tensor", log_sigmoid},
    {"glu(Tensor self, int dim=-1) -> Tensor", glu},
    {"softmax(Tensor self, int dim, ScalarType? dtype=None) -> Tensor", softmax<false>},
    {"log_softmax(Tensor self, int dim, ScalarType? dtype=None) -> Tensor", softmax<true>},
    {"special_softmax(Tensor self, int dim, ScalarType? dtype=None) -> Tensor", softmax<false>},
    {"special_log_softmax(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor", softmax<true>},
    {"_softmax(Tensor self, int dim, bool half_to_float) -> Tensor", softmax_by_flag<false>},
    {"_log_softmax(Tensor self, int dim, bool half_to_float) -> Tensor", softmax_by_flag<true>},
    {"hardshrink(Tensor self, Scalar lambd=0.5) -> Tensor", hardshrink},
    {"softshrink(Tensor self, Scalar lambd=0.5) -> Tensor", softshrink},
};

}  // namespace

Tensor relu(Input x) {
  refuse_bools("relu", x);
  const Operand zero = 0;
  return break_ties(maximum(x, zero), Prim::Max, x, zero, Tie::Second);
}

Tensor log_sigmoid(Input input) {
  return laid_out(real_function("log_sigmoid", input, [](Input x) { return minimum(x, 0) - log1p(exp(-abs(x))); }),
                  false);
}

Tensor gelu(Input input, const std::string& approximate) {
  if (approximate != "none" && approximate != "tanh") {
    fail("gelu: approximate must be 'none' or 'tanh', not '{}'", approximate);
  }
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  constexpr double kCubic = 0.044715;
  const bool is_rough = approximate == "tanh";
  const auto step_at = [is_rough](Input x) {
    return is_rough ? tanh((x + x * x * x * kCubic) * (sqrt2 * inv_sqrtpi)) : unary(Prim::Erf, x * (sqrt2 / 2));
  };
  return real_function("gelu", input, [&](Input x) {
    return with_gradient(untracked([&] { return x * 0.5 * (step_at(x) + 1); }), x, [=](Input g, Input at) {
      const Tensor step = step_at(at);
      const Tensor bell = is_rough ? (1 - step * step) * (at * at * (3 * kCubic) + 1) : exp(at * at * -0.5);
      return g * (0.5 * (step + 1) + at * bell * (inv_sqrtpi / sqrt2));
    });
  });
}

Tensor softmax_along(Input x, int64_t axis, bool logarithmic) {
  Tensor result = untracked([&] {
    const Tensor shifted = x - reduce(Prim::ReduceMax, x, {axis}, true);
    const Tensor powers = exp(shifted);
    const Tensor total = reduce(Prim::ReduceSum, powers, {axis}, true);
    return logarithmic ? shifted - log(total) : powers / total;
  });
  if (!tracks({x})) return result;
  const auto rule = [=](Input g, size_t, Input y) {
    const auto total = [&](Input terms) { return reduce(Prim::ReduceSum, terms, {axis}, true); };
    return logarithmic ? g - exp(y) * total(g) : y * (g - total(g * y));
  };
  return record(result, {x}, rule, /*keeps_result=*/true);
}

}  // namespace rl
