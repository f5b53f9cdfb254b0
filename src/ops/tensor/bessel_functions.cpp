// Bessel's J, Y and K of orders 0 and 1, and Airy's Ai, in float64. Each is a power series near 0. Farther out, those
// that oscillate follow Hankel's expansion, and those that decay are an integral. As in PyTorch, none has a derivative.
#include <cmath>
#include <numbers>

#include "graph/views.h"
#include "ops/define.h"
#include "ops/tensor/formulas.h"

namespace rl {
namespace {

using Input = const Tensor&;
using std::numbers::egamma, std::numbers::pi, std::numbers::sqrt2;

// Here the series have lost four digits, and Hankel's expansion has eleven.
constexpr double kWavesStart = 12.5;
constexpr double kDecayStart = 2;

// The sum of x ** k * weight(k) / (k! (k + order)!), over k from 0 to `last`.
Tensor series(Input x, int order, int last, const std::function<double(int)>& weight) {
  Tensor sum = full({}, weight(last), x.dtype());
  for (int k = last; k > 0; --k) sum = sum * x * (1.0 / (k * (k + order))) + weight(k - 1);
  return sum;
}

// With `sign` -1 these make up J and Y, and with 1 they make up I and K.
struct NearZero {
  NearZero(Input x, int order, int sign, int last) {
    const auto digammas = [order](int k) {
      double sum = order * 1.0 / (k + 1) - 2 * egamma;
      for (int i = 1; i <= k; ++i) sum += 2.0 / i;
      return sum / 2;
    };
    const Tensor square = x * x * (0.25 * sign);
    const Operand factor = order == 0 ? Operand(1) : Operand(x * 0.5);
    regular = series(square, order, last, [](int) { return 1.0; }) * factor;
    logarithmic = log(x * 0.5) * regular - series(square, order, last, digammas) * factor;
  }

  Tensor regular;
  Tensor logarithmic;
};

// Hankel's P cos(x - phase) - Q sin(x - phase). The phase is not subtracted from x, which would round it.
Tensor wave(Input x, double order, double phase) {
  constexpr int kTerms = 24;
  const auto ratio = [order](int k) { return (4 * order * order - (2 * k - 1) * (2 * k - 1)) / (8 * k); };
  const Tensor step = -1 / (x * x);
  Tensor even = full({}, 1, x.dtype());
  Tensor odd = even;
  for (int k = kTerms - 2; k > 0; k -= 2) {
    even = even * step * (ratio(k) * ratio(k - 1)) + 1;
    odd = odd * step * (ratio(k + 1) * ratio(k)) + 1;
  }
  odd = odd * ratio(1) / x;
  return (even * std::cos(phase) + odd * std::sin(phase)) * unary(Prim::Cos, x) +
         (even * std::sin(phase) - odd * std::cos(phase)) * unary(Prim::Sin, x);
}

// exp(x) K(x) is the integral of exp(x - x cosh t) cosh(order t) from 0 on. With u * u for x cosh t - x, that is a
// smooth function times a Gaussian, for which the trapezoid rule is exact to rounding.
Tensor scaled_decay(Input x, const std::function<Tensor(Input)>& from_cosh) {
  constexpr double kStep = 1.0 / 3;
  constexpr int kLast = 18;
  Tensor sum = full({}, 0, x.dtype());
  for (int i = kLast; i >= 0; --i) {
    const double square = i * kStep * i * kStep;
    sum = sum + from_cosh(square / x + 1) / sqrt(x + square / 2) * (std::exp(-square) * (i == 0 ? 0.5 : 1));
  }
  return sum * (kStep * sqrt2);
}

template <int order>
Tensor first_kind(Input x) {
  const Tensor size = abs(x);
  const Tensor far = wave(size, order, (2 * order + 1) * pi / 4) * sqrt(2 / pi / size);
  return where(size > kWavesStart, order == 0 ? far : where(x < 0, -far, far), NearZero(x, order, -1, 32).regular);
}

template <int order>
Tensor second_kind(Input x) {
  const Tensor logarithmic = NearZero(x, order, -1, 32).logarithmic;
  const Tensor near = where(eq(x, 0), -kRealInfinity, (order == 0 ? logarithmic : logarithmic - 1 / x) * (2 / pi));
  return where(x > kWavesStart, wave(x, order, (2 * order + 3) * pi / 4) * sqrt(2 / pi / x), near);
}

template <int order, bool is_scaled>
Tensor modified(Input x) {
  const Tensor logarithmic = NearZero(x, order, 1, 13).logarithmic;
  const Tensor near = where(eq(x, 0), kRealInfinity, order == 0 ? -logarithmic : logarithmic + 1 / x);
  const Tensor far = scaled_decay(x, [](Input cosh) { return order == 0 ? full({}, 1, cosh.dtype()) : cosh; });
  return is_scaled ? where(x > kDecayStart, far, near * exp(x)) : where(x > kDecayStart, far * exp(-x), near);
}

// Away from 0 it is a Bessel function of order 1/3.
Tensor airy(Input x) {
  constexpr int kLast = 30;
  const Tensor cube = x * x * x;
  Tensor even = full({}, 1, x.dtype());
  Tensor odd = even;
  for (int k = kLast; k > 0; --k) {
    even = even * cube * (1.0 / (3 * k * (3 * k - 1))) + 1;
    odd = odd * cube * (1.0 / (3 * k * (3 * k + 1))) + 1;
  }
  const Tensor near =
      even / (std::cbrt(9.0) * std::tgamma(2.0 / 3)) - odd * x / (std::cbrt(3.0) * std::tgamma(1.0 / 3));
  const Tensor root = sqrt(abs(x));
  const Tensor argument = abs(x) * root * (2.0 / 3);
  const Tensor decay =
      scaled_decay(argument, [](Input cosh) { return unary(Prim::Cosh, unary(Prim::Acosh, cosh) / 3); });
  return where((x > 0) & (argument > kDecayStart), decay * exp(-argument) * root / (pi * std::numbers::sqrt3),
               where(argument > kWavesStart, wave(argument, 1.0 / 3, pi / 4) / sqrt(root * pi), near));
}

Tensor spherical(Input x) { return where(eq(x, 0), 1, where(eq(abs(x), kRealInfinity), 0, unary(Prim::Sin, x) / x)); }

template <Tensor (*formula)(Input)>
Tensor evaluate(Input x) {
  if (is_half(x.dtype())) refuse_dtype("a Bessel function", x.dtype());
  return precise<formula>(detached(x));
}

const Operators operators{
    {"special_bessel_j0(Tensor self) -> Tensor", evaluate<first_kind<0>>, kNoGradient},
    {"special_bessel_j1(Tensor self) -> Tensor", evaluate<first_kind<1>>, kNoGradient},
    {"special_bessel_y0(Tensor self) -> Tensor", evaluate<second_kind<0>>, kNoGradient},
    {"special_bessel_y1(Tensor self) -> Tensor", evaluate<second_kind<1>>, kNoGradient},
    {"special_modified_bessel_k0(Tensor self) -> Tensor", evaluate<modified<0, false>>, kNoGradient},
    {"special_modified_bessel_k1(Tensor self) -> Tensor", evaluate<modified<1, false>>, kNoGradient},
    {"special_scaled_modified_bessel_k0(Tensor x) -> Tensor", evaluate<modified<0, true>>, kNoGradient},
    {"special_scaled_modified_bessel_k1(Tensor x) -> Tensor", evaluate<modified<1, true>>, kNoGradient},
    {"special_spherical_bessel_j0(Tensor x) -> Tensor", evaluate<spherical>, kNoGradient},
    {"special_airy_ai(Tensor x) -> Tensor", evaluate<airy>, kNoGradient},
};

}  // namespace
}  // namespace rl
