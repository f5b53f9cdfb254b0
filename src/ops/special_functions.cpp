// Elementwise functions that are formulas over the primitive ones.
#include <cmath>
#include <numbers>

#include "graph/derivatives.h"
#include "graph/views.h"
#include "ops/define.h"
#include "ops/elementwise.h"
#include "ops/memory_format.h"

namespace rl {
namespace {

using Input = const Tensor&;
using std::numbers::inv_sqrtpi, std::numbers::ln2, std::numbers::pi, std::numbers::sqrt2;

Tensor log1p(Input x) { return unary(Prim::Log1p, x); }

// Makes integers floating, and rounds once at the end.
template <Tensor (*formula)(Input)>
Tensor real(Input x) {
  const DType dtype = floating_type(x.dtype());
  return cast(formula(promoted(x, dtype)), dtype);
}

// The same, for a formula that would lose too many digits in float32.
template <Tensor (*formula)(Input)>
Tensor precise(Input x) {
  return cast(formula(promoted(x, DType::Float64)), floating_type(x.dtype()));
}

template <Tensor (*formula)(Input, Input)>
Tensor real_pair(const Operand& a, const Operand& b) {
  const DType dtype = floating_type(result_type(a, b));
  return cast(formula(promoted(a, dtype), promoted(b, dtype)), dtype);
}

template <Tensor (*formula)(Input, Input)>
Tensor floating_pair(const Operand& a, const Operand& b) {
  if (!is_floating(result_type(a, b))) refuse_dtype("this function", result_type(a, b));
  return real_pair<formula>(a, b);
}

template <Prim prim>
Tensor primitive(Input x) {
  return unary(prim, x);
}

template <Prim logarithm>
Tensor times_logarithm(Input x, Input y) {
  const Tensor vanishes = eq(x, 0) & eq(y, y);
  const Tensor undefined = (y <= (logarithm == Prim::Log ? 0 : -1)) | eq(y, kRealInfinity);
  return x * unary(logarithm, where(vanishes & undefined, 1, y));
}

Tensor add_exponentials(Input a, Input b) {
  // Equal infinities have no difference.
  const Tensor gap = where(eq(a, b) & eq(abs(a), kRealInfinity), 0, a - b);
  return maximum(a, b) + log1p(exp(-abs(gap)));
}

Tensor add_powers_of_two(Input a, Input b) { return add_exponentials(a * ln2, b * ln2) / ln2; }

// Scaled, since the squares may overflow where the result does not.
Tensor hypotenuse(Input a, Input b) {
  const Tensor larger = detach(maximum(abs(a), abs(b)));
  const Tensor scale = where(eq(larger, 0), 1, larger);
  const Tensor length = sqrt(power(a / scale, 2) + power(b / scale, 2)) * scale;
  return where(eq(abs(a), kRealInfinity) | eq(abs(b), kRealInfinity), kRealInfinity, length);
}

Tensor signbit(Input x) {
  if (!is_floating(x.dtype())) return x < 0;
  return bitcast(widened(x), x.dtype() == DType::Float64 ? DType::Int64 : DType::Int32) < 0;
}

Tensor with_sign(Input x, Input sign) { return abs(x) * where(signbit(sign), -1, 1); }

template <Prim prim>
Tensor extreme_of_numbers(Input a, Input b) {
  return where(ne(b, b) | (prim == Prim::Max ? a >= b : a <= b), a, b);
}

Tensor heaviside(Input x, Input at_zero) {
  if (x.dtype() != at_zero.dtype()) {
    fail("heaviside: the dtypes {} and {} must be the same", x.dtype(), at_zero.dtype());
  }
  return apply(Prim::Select, x.dtype(), {eq(x, 0), at_zero, x > 0});
}

Tensor logit(Input input, std::optional<double> eps) {
  const DType dtype = floating_type(input.dtype());
  Tensor x = promoted(input, dtype);
  if (eps && *eps >= 0) x = where(x < *eps, *eps, at_most(x, 1 - *eps));
  return cast(log(x / (1 - x)), dtype);
}

Tensor sinc(Input x) {
  const Tensor angle = where(eq(x, 0), 1, x) * pi;
  return where(eq(x, 0), 1, unary(Prim::Sin, angle) / angle);
}

Tensor entropy(Input x) { return where(x < 0, -kRealInfinity, -times_logarithm<Prim::Log>(x, abs(x))); }

Tensor normal_cdf(Input x) { return unary(Prim::Erfc, x * (-sqrt2 / 2)) * 0.5; }

// The x for which erf(x) is y. `tail` is 1 - |y|, which the caller may know to more digits.
// Winitzki's approximation is the start for Halley's method.
Tensor solve_erf(Input y, Input tail) {
  constexpr double kShape = 0.147;
  const Tensor sign = where(y < 0, -1, 1);
  const Tensor rest = where(eq(tail, 0), 1, tail);
  const Tensor logarithm = detach(log(rest * (2 - rest)));
  const Tensor middle = logarithm * 0.5 + 2 / (pi * kShape);
  Tensor x = sqrt(maximum(sqrt(middle * middle - logarithm / kShape) - middle, 0));
  for (int round = 0; round < 3; ++round) {
    const Tensor error = where(rest < 0.5, rest - unary(Prim::Erfc, x), unary(Prim::Erf, x) - y * sign);
    x = x - error / (exp(-(x * x)) * (2 * inv_sqrtpi) + x * error);
  }
  return where(eq(tail, 0), kRealInfinity, x) * sign;
}

Tensor erfinv(Input y) { return solve_erf(y, 1 - abs(y)); }

Tensor normal_quantile(Input p) { return solve_erf(p * 2 - 1, minimum(p, 1 - p) * 2) * sqrt2; }

// Reflects negative arguments, and steps up to where the asymptotic series holds.
Tensor digamma(Input x) {
  constexpr int kSteps = 12;
  const Tensor start = where(x < 0, 1 - x, x);
  const Tensor far = start + kSteps;
  const Tensor inverse_square = 1 / (far * far);
  Tensor series = inverse_square * (1.0 / 132);
  for (const double term : {-1.0 / 240, 1.0 / 252, -1.0 / 120, 1.0 / 12}) series = (series + term) * inverse_square;
  Tensor result = log(far) - 0.5 / far - series;
  for (int step = 0; step < kSteps; ++step) result = result - 1 / (start + step);
  const Tensor fraction = where(x < 0, x - unary(Prim::Trunc, x), 0.25);
  const Tensor reflected = where(eq(fraction, 0), std::nan(""), result - pi / unary(Prim::Tan, fraction * pi));
  return where(x < 0, reflected, where(eq(x, 0), -1 / where(eq(x, 0), x, 1), result));
}

// Digamma is no primitive, so the derivative is given here.
Tensor log_gamma(Input x) {
  Tensor result = unary(Prim::Lgamma, detached(x));
  if (!tracks({x})) return result;
  return record(result, {x}, [saved = Saved(x)](Input g, size_t, Input) { return g * precise<digamma>(saved.get()); });
}

Tensor multivariate_lgamma(Input input, int64_t order) {
  if (order < 1 || input.dtype() == DType::Bool) fail("mvlgamma: p={} must be positive, and the input not bool", order);
  const DType dtype = floating_type(input.dtype());
  const Tensor x = promoted(input, dtype);
  const Tensor terms = log_gamma(unsqueeze(x, -1) - cast(iota(order), x.dtype()) * 0.5);
  const auto p = static_cast<double>(order);
  return cast(reduce(Prim::ReduceSum, terms, {-1}, false) + p * (p - 1) * std::log(pi) / 4, dtype);
}

Tensor to_radians(Input x) { return x * (pi / 180); }
Tensor to_degrees(Input x) { return x * (180 / pi); }
Tensor angle(Input x) { return where(ne(x, x), x, cast(x < 0, x.dtype()) * pi); }
Tensor times_power_of_two(Input x, Input exponent) { return x * binary(Prim::Pow, 2.0, exponent); }

const Operators operators{
    {"xlogy(Operand self, Operand other) -> Tensor", xlogy},
    {"special_xlogy(Operand self, Operand other) -> Tensor", xlogy},
    {"special_xlog1py(Operand self, Operand other) -> Tensor", real_pair<times_logarithm<Prim::Log1p>>},
    {"logaddexp(Tensor self, Tensor other) -> Tensor", logaddexp},
    {"logaddexp2(Tensor self, Tensor other) -> Tensor", floating_pair<add_powers_of_two>},
    {"hypot(Tensor self, Tensor other) -> Tensor", floating_pair<hypotenuse>},
    {"copysign(Tensor self, Operand other) -> Tensor", real_pair<with_sign>},
    {"ldexp(Tensor self, Tensor other) -> Tensor", real_pair<times_power_of_two>},
    {"float_power(Operand self, Operand exponent) -> Tensor",
     +[](const Operand& a, const Operand& b) { return apply(Prim::Pow, DType::Float64, {a, b}); }},
    {"fmax(Tensor self, Tensor other) -> Tensor", extreme_of_numbers<Prim::Max>},
    {"fmin(Tensor self, Tensor other) -> Tensor", extreme_of_numbers<Prim::Min>},
    {"heaviside(Tensor self, Tensor values) -> Tensor", heaviside},
    {"signbit(Tensor self) -> Tensor", +[](Input x) { return copy_like(signbit(x), x); }},
    {"deg2rad(Tensor self) -> Tensor", real<to_radians>},
    {"rad2deg(Tensor self) -> Tensor", real<to_degrees>},
    {"angle(Tensor self) -> Tensor", real<angle>},
    {"logit(Tensor self, float? eps=None) -> Tensor", logit},
    {"special_logit(Tensor self, float? eps=None) -> Tensor", logit},
    {"sinc(Tensor self) -> Tensor", real<sinc>},
    {"special_sinc(Tensor self) -> Tensor", real<sinc>},
    {"erfinv(Tensor self) -> Tensor", precise<erfinv>},
    {"special_erfinv(Tensor self) -> Tensor", precise<erfinv>},
    {"digamma(Tensor self) -> Tensor", precise<digamma>},
    {"special_digamma(Tensor self) -> Tensor", precise<digamma>},
    {"special_psi(Tensor self) -> Tensor", precise<digamma>},
    {"mvlgamma(Tensor self, int p) -> Tensor", multivariate_lgamma},
    {"special_multigammaln(Tensor self, int p) -> Tensor", multivariate_lgamma},
    {"special_entr(Tensor self) -> Tensor", real<entropy>},
    {"special_ndtr(Tensor self) -> Tensor", real<normal_cdf>},
    {"special_ndtri(Tensor self) -> Tensor", precise<normal_quantile>},
    {"special_erf(Tensor self) -> Tensor", primitive<Prim::Erf>},
    {"special_erfc(Tensor self) -> Tensor", primitive<Prim::Erfc>},
    {"special_expit(Tensor self) -> Tensor", primitive<Prim::Sigmoid>},
    {"special_expm1(Tensor self) -> Tensor", primitive<Prim::Expm1>},
    {"special_log1p(Tensor self) -> Tensor", primitive<Prim::Log1p>},
    {"lgamma(Tensor self) -> Tensor", log_gamma},
    {"special_gammaln(Tensor self) -> Tensor", log_gamma},
    {"special_exp2(Tensor self) -> Tensor", +[](Input x) { return binary(Prim::Pow, 2.0, x); }},
};

}  // namespace

Tensor xlogy(const Operand& x, const Operand& y) { return real_pair<times_logarithm<Prim::Log>>(x, y); }

Tensor logaddexp(const Tensor& a, const Tensor& b) { return floating_pair<add_exponentials>(a, b); }

}  // namespace rl
