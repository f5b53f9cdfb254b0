// Elementwise functions that are formulas over the primitive ones.
#include <cmath>
#include <numbers>

#include "autograd/derivatives.h"
#include "ops/define.h"
#include "ops/tensor/formulas.h"
#include "ops/tensor/memory_format.h"

namespace rl {
namespace {

using Input = const Tensor&;
using std::numbers::inv_sqrtpi, std::numbers::ln2, std::numbers::pi, std::numbers::sqrt2;

Tensor log1p(Input x) { return unary(Prim::Log1p, x); }

template <Tensor (*formula)(Input, Input)>
Tensor floating_pair(const Operand& a, const Operand& b) {
  if (!is_floating(result_type(a, b))) refuse_dtype("this function", result_type(a, b));
  return real_pair<formula>(a, b);
}

template <Prim prim>
Tensor primitive(Input x) {
  return unary(prim, x);
}

using Inputs = std::span<const Tensor>;

template <Prim logarithm>
Tensor times_logarithm(Input x, Input y) {
  const Tensor result = where(eq(x, 0) & eq(y, y), 0, x * unary(logarithm, y));
  return with_gradient(result, {x, y}, [](Input g, size_t input, Inputs at) {
    const Tensor argument = logarithm == Prim::Log ? at[1] : at[1] + 1;
    if (input == 1) return g * at[0] / argument;
    return where(eq(at[0], 0) & (argument <= 0), 0, times_logarithm<logarithm>(g, at[1]));
  });
}

// The series that starts with 1, and whose term k is the one before it times x * ratio(k).
Tensor power_series(Input x, int terms, double (*ratio)(double)) {
  Tensor sum = x * ratio(terms) + 1;
  for (int k = terms - 1; k > 0; --k) sum = sum * x * ratio(k) + 1;
  return sum;
}

// Equal infinities have no difference.
Tensor distance(Input a, Input b) { return abs(where(eq(a, b) & eq(abs(a), kRealInfinity), 0, a - b)); }

// The logarithm of the sum of two powers, of e or of 2.
template <bool binary_base>
Tensor add_powers(Input a, Input b) {
  const Tensor result = binary_base ? maximum(a, b) + log1p(exp(distance(a, b) * -ln2)) / ln2 : add_exponentials(a, b);
  return with_gradient(result, {a, b}, [](Input g, size_t input, Inputs at) {
    const Tensor lead = at[input] - at[1 - input];
    return g * sigmoid(binary_base ? lead * ln2 : lead);
  });
}

// Scaled, since the squares may overflow where the result does not.
Tensor hypotenuse(Input a, Input b) {
  const Tensor larger = detach(maximum(abs(a), abs(b)));
  const Tensor scale = where(eq(larger, 0), 1, larger);
  const Tensor length = sqrt(power(a / scale, 2) + power(b / scale, 2)) * scale;
  return with_gradient(where(eq(abs(a), kRealInfinity) | eq(abs(b), kRealInfinity), kRealInfinity, length), {a, b},
                       [](Input g, size_t input, Inputs at) { return g * (at[input] / hypotenuse(at[0], at[1])); });
}

Tensor signbit(Input x) {
  if (!is_floating(x.dtype())) return x < 0;
  return bitcast(widened(x), x.dtype() == DType::Float64 ? DType::Int64 : DType::Int32) < 0;
}

Tensor with_sign(Input x, Input sign) {
  return with_gradient(abs(x) * where(signbit(sign), -1, 1), {x, sign}, [](Input g, size_t input, Inputs at) {
    if (input == 1) return full(g.sizes(), 0, g.dtype());
    return g * where(eq(at[0], 0), 0, detached(with_sign(at[0], at[1]) / at[0]));
  });
}

template <Prim prim>
Tensor extreme_of_numbers(Input a, Input b) {
  const Tensor result = where(ne(b, b) | (prim == Prim::Max ? a >= b : a <= b), a, b);
  return break_ties(result, prim, a, b, Tie::Shared);
}

Tensor heaviside(Input x, Input at_zero) {
  if (x.dtype() != at_zero.dtype()) {
    fail("heaviside: the dtypes {} and {} must be the same", x.dtype(), at_zero.dtype());
  }
  return apply(Prim::Select, x.dtype(), {eq(x, 0), at_zero, x > 0});
}

Tensor logit(Input input, std::optional<double> eps) {
  const DType dtype = floating_type(input.dtype());
  const Tensor x = promoted(input, dtype);
  const bool clamps = eps && *eps >= 0;
  const double low = clamps ? *eps : 0;
  const Tensor p = clamps ? where(x < low, low, at_most(x, 1 - low)) : x;
  const auto gradient = [clamps, low](Input g, Input at) {
    const Tensor inside = ~((at < low) | (at > 1 - low));
    return where(inside, g / (where(inside, at, 0.5) * (1 - at)), clamps ? 0 : std::nan(""));
  };
  return cast(with_gradient(log(p / (1 - p)), x, gradient), dtype);
}

// The two terms of the derivative cancel near 0, where its series takes over.
Tensor sinc_slope(Input x) {
  const Tensor is_near = abs(x) < 0.1;
  const Tensor near = where(is_near, x, 0) * pi;
  const Tensor far = where(is_near, 1, x) * pi;
  const Tensor series = power_series(-(near * near), 7, [](double k) { return 1 / (2 * k * (2 * k + 3)); });
  return where(is_near, near * series / -3, (unary(Prim::Cos, far) - unary(Prim::Sin, far) / far) / far) * pi;
}

Tensor sinc(Input x) {
  return with_gradient(where(eq(x, 0), 1, unary(Prim::Sin, x * pi) / (x * pi)), x,
                       [](Input g, Input at) { return g * sinc_slope(at); });
}

Tensor entropy(Input x) {
  return with_gradient(where(x < 0, -kRealInfinity, -times_logarithm<Prim::Log>(x, abs(x))), x,
                       [](Input g, Input at) { return -g * (log(at) + 1); });
}

Tensor normal_cdf(Input x) { return unary(Prim::Erfc, x * (-sqrt2 / 2)) * 0.5; }

// exp(x * x) * erfc(x). Where its factors would leave the range of float64, the asymptotic series holds.
Tensor scaled_erfc(Input x) {
  const Tensor near = at_most(x, 25);
  const Tensor far = at_least(x, 25);
  const Tensor series = power_series(-0.5 / (far * far), 8, [](double k) { return 2 * k - 1; });
  return where(x > 25, series * inv_sqrtpi / far, exp(near * near) * unary(Prim::Erfc, near));
}

Tensor erfcx(Input x) {
  return with_gradient(scaled_erfc(x), x, [](Input g, Input at) { return g * (at * erfcx(at) - inv_sqrtpi) * 2; });
}

Tensor log_normal_cdf(Input x) {
  const Tensor depth = at_most(x, -1) * (-sqrt2 / 2);
  return where(x < -1, log(scaled_erfc(depth) * 0.5) - depth * depth, log1p(-normal_cdf(-at_least(x, -1))));
}

// The modified Bessel function of the first kind, times exp(-|x|).
template <int order>
Tensor scaled_bessel(Input x) {
  constexpr double kFar = 20;
  const Tensor is_far = abs(x) > kFar;
  const Tensor half = where(is_far, 0, x) * 0.5;
  const Tensor far = where(is_far, abs(x), kFar);
  const Tensor rising = power_series(half * half, 36, [](double k) { return 1 / (k * (k + order)); });
  const Tensor asymptotic =
      power_series(1 / far, 20, [](double k) { return ((2 * k - 1) * (2 * k - 1) - 4 * order * order) / (8 * k); });
  const Tensor near_value = rising * exp(abs(half) * -2);
  const Tensor far_value = asymptotic / sqrt(far * (2 * pi));
  if (order == 0) return where(is_far, far_value, near_value);
  return where(is_far, where(x < 0, -far_value, far_value), near_value * half);
}

template <int order>
Tensor bessel(Input x) {
  const Tensor result = scaled_bessel<order>(x) * exp(abs(x));
  return with_gradient(result, x, [](Input g, Input at) {
    if (order == 0) return g * bessel<1>(at);
    const Tensor safe = where(abs(at) > 0, at, 1);
    return g * where(abs(at) > 0, bessel<0>(safe) - bessel<1>(safe) / safe, 0.5);
  });
}

// One round of Halley's method towards the x for which erf(x) is |y|. It triples the number of right digits.
// `tail` is 1 - |y|, which the caller may know to more digits.
Tensor nearer_to_erfinv(Input x, Input y, Input tail) {
  const Tensor error = where(tail < 0.5, tail - unary(Prim::Erfc, x), unary(Prim::Erf, x) - abs(y));
  return x - error / (exp(-(x * x)) * (2 * inv_sqrtpi) + x * error);
}

// Winitzki's approximation is the start, since it holds for the smallest tails too.
Tensor solve_erf(Input y, Input tail) {
  constexpr double kShape = 0.147;
  const Tensor rest = where(eq(tail, 0), 1, tail);
  const Tensor logarithm = detach(log(rest * (2 - rest)));
  const Tensor middle = logarithm * 0.5 + 2 / (pi * kShape);
  Tensor x = sqrt(maximum(sqrt(middle * middle - logarithm / kShape) - middle, 0));
  for (int round = 0; round < 3; ++round) x = nearer_to_erfinv(x, y, rest);
  return where(eq(tail, 0), kRealInfinity, x) * where(y < 0, -1, 1);
}

// The highest power comes first.
Tensor polynomial(Input x, std::initializer_list<double> coefficients) {
  Tensor sum = full({}, *coefficients.begin(), x.dtype());
  for (const double coefficient : std::span(coefficients).subspan(1)) sum = sum * x + coefficient;
  return sum;
}

// The result over y is smooth in w = -log(1 - y^2). The polynomials are least-squares fits of it, for w up to 6 and up
// to 36, and are right to seven digits.
Tensor erfinv(Input y) {
  const Tensor size = abs(detach(y));
  const Tensor w = -log((1 - size) * (1 + size));
  const Tensor near =
      polynomial(w - 3, {-5.89237953e-09, -4.29796589e-09, 4.56933237e-07, -1.88599898e-06, -1.27665476e-05,
                         0.000195480081, -0.000836047482, -0.00573858739, 0.241630308, 1.62354208});
  const Tensor far =
      polynomial(sqrt(w) - 4, {-4.23636262e-06, 2.46854893e-05, -5.10948819e-05, 5.30987075e-05, -9.2152441e-05,
                               0.000318664871, -0.000883096438, 0.00126121334, 1.00949545, 3.83978373});
  Tensor x = where(w < 6, near, far) * size;
  if (y.dtype() == DType::Float64) x = nearer_to_erfinv(x, detach(y), 1 - size);
  x = where(eq(size, 1), kRealInfinity, x);
  return with_gradient(where(signbit(y), -x, x), y,
                       [](Input g, Input at) { return g * exp(power(erfinv(at), 2)) / (2 * inv_sqrtpi); });
}

Tensor normal_quantile(Input p) {
  return with_gradient(solve_erf(p * 2 - 1, minimum(p, 1 - p) * 2) * sqrt2, p, [](Input g, Input at) {
    return g * exp(power(normal_quantile(at), 2) * 0.5) * (sqrt2 / inv_sqrtpi);
  });
}

Tensor to_radians(Input x) { return x * (pi / 180); }
Tensor to_degrees(Input x) { return x * (180 / pi); }
Tensor angle(Input x) { return derive_constant(where(ne(x, x), x, cast(x < 0, x.dtype()) * pi), {&x, 1}); }
Tensor times_power_of_two(Input x, Input exponent) { return x * binary(Prim::Pow, 2.0, exponent); }

const Operators operators{
    {"xlogy(Operand self, Operand other) -> Tensor", xlogy},
    {"special_xlogy(Operand self, Operand other) -> Tensor", xlogy},
    {"special_xlog1py(Operand self, Operand other) -> Tensor", real_pair<times_logarithm<Prim::Log1p>>},
    {"logaddexp(Tensor self, Tensor other) -> Tensor", floating_pair<add_powers<false>>},
    {"logaddexp2(Tensor self, Tensor other) -> Tensor", floating_pair<add_powers<true>>},
    {"hypot(Tensor self, Tensor other) -> Tensor", floating_pair<hypotenuse>},
    {"copysign(Tensor self, Operand other) -> Tensor", real_pair<with_sign>},
    {"ldexp(Tensor self, Tensor other) -> Tensor", real_pair<times_power_of_two>},
    {"float_power(Operand self, Operand exponent) -> Tensor",
     +[](const Operand& a, const Operand& b) { return apply(Prim::Pow, DType::Float64, {a, b}); }},
    {"fmax(Tensor self, Tensor other) -> Tensor", extreme_of_numbers<Prim::Max>},
    {"fmin(Tensor self, Tensor other) -> Tensor", extreme_of_numbers<Prim::Min>},
    {"heaviside(Tensor self, Tensor values) -> Tensor", heaviside, kExactOut},
    {"signbit(Tensor self) -> Tensor", +[](Input x) { return copy_like(signbit(x), x); }, kExactOut},
    {"deg2rad(Tensor self) -> Tensor", real<to_radians>},
    {"rad2deg(Tensor self) -> Tensor", real<to_degrees>},
    {"angle(Tensor self) -> Tensor", real<angle>},
    {"logit(Tensor self, float? eps=None) -> Tensor", logit},
    {"special_logit(Tensor self, float? eps=None) -> Tensor", logit},
    {"sinc(Tensor self) -> Tensor", real<sinc>},
    {"special_sinc(Tensor self) -> Tensor", real<sinc>},
    {"erfinv(Tensor self) -> Tensor", real<erfinv>},
    {"special_erfinv(Tensor self) -> Tensor", real<erfinv>},
    {"special_entr(Tensor self) -> Tensor", real<entropy>},
    {"special_ndtr(Tensor self) -> Tensor", real<normal_cdf>},
    {"special_log_ndtr(Tensor self) -> Tensor", precise<log_normal_cdf>},
    {"special_erfcx(Tensor self) -> Tensor", precise<erfcx>},
    {"i0(Tensor self) -> Tensor", bessel_i0},
    {"special_i0(Tensor self) -> Tensor", bessel_i0},
    {"special_i1(Tensor self) -> Tensor", precise<bessel<1>>},
    {"special_i0e(Tensor self) -> Tensor", precise<scaled_bessel<0>>},
    {"special_i1e(Tensor self) -> Tensor", precise<scaled_bessel<1>>},
    {"special_modified_bessel_i0(Tensor self) -> Tensor", bessel_i0, kNoGradient},
    {"special_modified_bessel_i1(Tensor self) -> Tensor", precise<bessel<1>>, kNoGradient},
    {"special_ndtri(Tensor self) -> Tensor", precise<normal_quantile>},
    {"special_erf(Tensor self) -> Tensor", primitive<Prim::Erf>},
    {"special_erfc(Tensor self) -> Tensor", primitive<Prim::Erfc>},
    {"special_expit(Tensor self) -> Tensor", primitive<Prim::Sigmoid>},
    {"special_expm1(Tensor self) -> Tensor", primitive<Prim::Expm1>},
    {"special_log1p(Tensor self) -> Tensor", primitive<Prim::Log1p>},
    {"special_exp2(Tensor self) -> Tensor", +[](Input x) { return binary(Prim::Pow, 2.0, x); }},
};

}  // namespace

Tensor bessel_i0(const Tensor& x) { return precise<bessel<0>>(x); }

Tensor xlogy(const Operand& x, const Operand& y) { return real_pair<times_logarithm<Prim::Log>>(x, y); }

Tensor add_exponentials(const Tensor& a, const Tensor& b) { return maximum(a, b) + log1p(exp(-distance(a, b))); }

}  // namespace rl
