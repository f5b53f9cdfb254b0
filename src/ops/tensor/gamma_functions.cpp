// The gamma function and its relatives.
#include <cmath>
#include <numbers>

#include "autograd/derivatives.h"
#include "graph/views.h"
#include "ops/define.h"
#include "ops/tensor/formulas.h"

namespace rl {
namespace {

using Input = const Tensor&;
using std::numbers::pi;

Tensor trigamma(Input x, DType precision);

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
  return with_gradient(where(x < 0, reflected, where(eq(x, 0), -1 / x, result)), x,
                       [](Input g, Input at) { return g * trigamma(at, at.dtype()); });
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

// The sum of (q + k) ** -s over all k from 0, for a positive q: the first terms, and Euler and Maclaurin's for the
// rest.
Tensor sum_of_powers(Input s, Input q) {
  constexpr int kSteps = 9;
  const Tensor far = q + kSteps;
  Tensor rest = far / (s - 1) + 0.5;
  Tensor term = s / (far * 2);
  double k = 2;
  for (const double bernoulli : {1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6}) {
    rest = rest + term * bernoulli;
    term = term * (s + (k - 1)) * (s + k) / (far * far * ((k + 1) * (k + 2)));
    k += 2;
  }
  const Tensor last = binary(Prim::Pow, far, -s);
  Tensor sum = where(eq(last, 0), 0, rest * last);
  for (int step = kSteps; step-- > 0;) sum = sum + binary(Prim::Pow, q + step, -s);
  return sum;
}

// Hurwitz's. The terms with a negative base are the difference of two more sums.
Tensor hurwitz_zeta(Input s, Input q) {
  const Tensor fraction = where(q < 0, q - unary(Prim::Floor, q), 0.5);
  const Tensor mirrored = sum_of_powers(s, 1 - fraction) - sum_of_powers(s, 1 - at_most(q, 0));
  const Tensor sum =
      sum_of_powers(s, where(q < 0, fraction, q)) + where(q < 0, mirrored * binary(Prim::Pow, -1, detached(s)), 0);
  const Tensor is_pole = eq(s, 1) | eq(q, 0) | eq(fraction, 0) | eq(q, -kRealInfinity);
  return where(s < 1, std::nan(""), where(is_pole, kRealInfinity, where(eq(q, kRealInfinity), std::nan(""), sum)));
}

Tensor zeta(const Operand& s, const Operand& q) {
  const DType dtype = floating_type(result_type(s, q));
  const Tensor result = cast(hurwitz_zeta(promoted(s, DType::Float64), promoted(q, DType::Float64)), dtype);
  return with_gradient(result, {s, q}, [](Input g, size_t input, std::span<const Tensor> at) {
    if (input == 0) fail_as("NotImplementedError", "zeta has no derivative for its first argument");
    return -g * at[0] * zeta(at[0] + 1, at[1]);
  });
}

// Of a float64 tensor. The angle has the input's `precision`, as in PyTorch, since its rounding decides the result at
// the poles.
Tensor trigamma(Input x, DType precision) {
  const Tensor sine = unary(Prim::Sin, cast(where(x < 0.5, x, 0.5), precision) * pi);
  const Tensor sum = sum_of_powers(full({}, 2, DType::Float64), where(x < 0.5, 1 - x, x));
  return where(x < 0.5, pi * pi / (sine * sine) - sum, sum);
}

Tensor polygamma_value(int64_t order, Input input) {
  if (order == 0) return precise<digamma>(input);
  const DType dtype = floating_type(input.dtype());
  const Tensor x = promoted(input, DType::Float64);
  if (order == 1) return cast(trigamma(x, compute_type(dtype)), dtype);
  const Tensor s = full({}, static_cast<double>(order) + 1, DType::Float64);
  return cast(hurwitz_zeta(s, x) * (std::tgamma(static_cast<double>(order) + 1) * (order % 2 == 0 ? -1 : 1)), dtype);
}

Tensor polygamma(int64_t order, Input x) {
  if (order < 0) fail("polygamma: n={} must not be negative", order);
  return with_gradient(polygamma_value(order, detached(x)), x,
                       [order](Input g, Input at) { return g * polygamma(std::min(order, INT64_MAX - 1) + 1, at); });
}

// x ** a * exp(-x) / gamma(a)
Tensor gamma_kernel(Input a, Input x) { return exp(a * log(x) - x - log_gamma(a)); }

// Below its mean, the lower share of a gamma distribution by its series. Above, the upper one by Legendre's continued
// fraction. Both take some sqrt(a) terms.
Tensor smaller_share(Input a, Input x, Input is_below) {
  const Tensor low = where(is_below, x, 0);
  Tensor term = 1 / a;
  Tensor series = term;
  Tensor base = where(is_below, a + 1, x) + 1 - a;
  Tensor ahead = full(base.sizes(), kRealInfinity, a.dtype());
  Tensor behind = 1 / base;
  Tensor fraction = behind;
  for (int64_t k = 1;; ++k) {
    term = term * low / (a + k);
    series = series + term;
    const Tensor numerator = (a - k) * k;
    base = base + 2;
    behind = 1 / (numerator * behind + base);
    ahead = numerator / ahead + base;
    fraction = fraction * behind * ahead;
    if (k % 16 == 0 && !holds_anywhere(where(is_below, term / series, abs(behind * ahead - 1)) > 1e-14)) break;
  }
  return where(is_below, series, fraction) * gamma_kernel(a, x);
}

Tensor gamma_share(Input a, Input x, bool upper) {
  // There the cube root is normal to eight digits, as Wilson and Hilferty found.
  const Tensor is_huge = a > 1e6;
  const Tensor deviation = (binary(Prim::Pow, x / a, 1.0 / 3) - 1 + 1 / (a * 9)) * sqrt(a * 4.5);
  const Tensor is_below = x < a + 1;
  const Tensor share = smaller_share(where(is_huge | (a < 0), 1, a), at_least(x, 0), is_below);
  Tensor result = where(eq(is_below, upper), 1 - share, share);
  result = where(is_huge, unary(Prim::Erfc, upper ? deviation : -deviation) * 0.5, result);
  const Tensor is_whole = eq(a, 0) | eq(x, kRealInfinity);
  const Tensor is_empty = eq(x, 0) | eq(a, kRealInfinity);
  result = where(is_whole | is_empty, cast(upper ? is_empty : is_whole, a.dtype()), result);
  return where((a >= 0) & (x >= 0) & ~(is_whole & is_empty), result, std::nan(""));
}

template <bool upper>
Tensor incomplete_gamma(Input a, Input x) {
  const DType dtype = result_type(a, x);
  if (!is_floating(dtype)) refuse_dtype("igamma", dtype);
  Tensor result =
      cast(gamma_share(promoted(detached(a), DType::Float64), promoted(detached(x), DType::Float64), upper), dtype);
  if (!tracks({a, x})) return result;
  return record(result, {a, x}, [shape = Saved(a), place = Saved(x)](Input g, size_t input, Input) {
    if (input == 0) fail_as("NotImplementedError", "igamma has no derivative for its first argument");
    const Tensor at = promoted(place.get(), DType::Float64);
    const Tensor order = promoted(shape.get(), DType::Float64);
    return (upper ? -g : g) * exp((order - 1) * log(at) - at - log_gamma(order));
  });
}

const Operators operators{
    {"digamma(Tensor self) -> Tensor", precise<digamma>},
    {"special_digamma(Tensor self) -> Tensor", precise<digamma>},
    {"special_psi(Tensor self) -> Tensor", precise<digamma>},
    {"mvlgamma(Tensor self, int p) -> Tensor", multivariate_lgamma},
    {"special_multigammaln(Tensor self, int p) -> Tensor", multivariate_lgamma},
    {"lgamma(Tensor self) -> Tensor", log_gamma},
    {"special_gammaln(Tensor self) -> Tensor", log_gamma},
    {"polygamma(int n, Tensor self) -> Tensor", polygamma},
    {"special_polygamma(int n, Tensor self) -> Tensor", polygamma},
    {"method::polygamma(Tensor self, int n) -> Tensor", +[](Input x, int64_t order) { return polygamma(order, x); }},
    {"special_zeta(Operand self, Operand other) -> Tensor", zeta},
    {"igamma(Tensor self, Tensor other) -> Tensor", incomplete_gamma<false>},
    {"igammac(Tensor self, Tensor other) -> Tensor", incomplete_gamma<true>},
    {"special_gammainc(Tensor self, Tensor other) -> Tensor", incomplete_gamma<false>},
    {"special_gammaincc(Tensor self, Tensor other) -> Tensor", incomplete_gamma<true>},
};

}  // namespace
}  // namespace rl
