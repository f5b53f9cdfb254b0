#include "nest/rare_math.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "nest/vector_math.h"

namespace rl {
namespace {

using std::numbers::pi;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr int kFractionBits = 52;
constexpr int kBias = 1023;

Reg call(Prim prim, Reg x) { return emit_primitive(prim, x.dtype(), {x}, {}); }
Reg at_or_below(Reg a, Reg b) { return a.nest->apply(Prim::Le, {a, b}); }
Reg unsigned_shift(Reg bits, Reg count) { return (bits >> count) & call(Prim::Not, bits.like(-1) << (64 - count)); }

// A float64 with twice the digits, as a sum of two.
struct Wide {
  Reg high;
  Reg low;
};

Wide operator+(Wide a, Wide b) {
  const Reg sum = a.high + b.high;
  const Reg taken = sum - a.high;
  const Reg error = ((a.high - (sum - taken)) + (b.high - taken)) + (a.low + b.low);
  const Reg high = sum + error;
  return {high, error - (high - sum)};
}

Wide operator*(Wide a, Wide b) {
  const Reg product = a.high * b.high;
  return {product, fma(a.high, b.low, fma(a.low, b.high, fma(a.high, b.high, call(Prim::Neg, product))))};
}

Wide widen(Reg x) { return {x, x.like(0)}; }

Wide ln2_like(Reg x) { return {x.like(0x1.62e42fefa39efp-1), x.like(0x1.abc9e3b39803fp-56)}; }

// For a finite x above 0. With x = 2^e * m, ln m = 2 atanh(s) for s = (m - 1) / (m + 1).
Wide wide_log(Reg x) {
  const Reg is_subnormal = x < std::numeric_limits<double>::min();
  const Reg bits = reinterpret(choose(is_subnormal, x * 0x1p54, x), DType::Int64);
  const Reg exponent = (bits - Scalar(std::numbers::sqrt2 / 2).to_bits(DType::Float64)) >> kFractionBits;
  const Reg m = reinterpret(bits - (exponent << kFractionBits), DType::Float64);
  const Wide below = widen(m) + widen(x.like(1));
  const Reg ratio = (m - 1.0) / below.high;
  const Reg back = call(Prim::Neg, ratio);
  const Wide s{ratio, fma(back, below.low, fma(back, below.high, m - 1.0)) / below.high};
  const Wide square = s * s;
  std::vector<double> coefficients;
  for (int power = 5; power <= 27; power += 2) coefficients.push_back(2.0 / power);
  const Wide third{x.like(0x1.5555555555555p-1), x.like(0x1.5555555555555p-55)};
  const Wide series = widen(x.like(2)) + square * (third + widen(square.high * polynomial(square.high, coefficients)));
  const Reg whole = convert(exponent, DType::Float64) - choose(is_subnormal, x.like(54), x.like(0));
  return widen(whole) * ln2_like(x) + s * series;
}

Reg real_power(Reg x, Reg y) {
  const Reg base = call(Prim::Abs, x);
  const Reg rough = call(Prim::Log, base) * y;
  // Whole halvings are taken off first, so that a whole result such as 2^10 is exact.
  const Wide exact = wide_log(base) * widen(y);
  const Reg halvings = call(Prim::Round, exact.high * std::numbers::log2e);
  const Wide rest = exact + widen(call(Prim::Neg, halvings)) * ln2_like(x);
  const Reg excess = call(Prim::Expm1, rest.high);
  const Reg count = convert(halvings, DType::Int64);
  const auto two_to = [](Reg n) { return reinterpret((n + kBias) << kFractionBits, DType::Float64); };
  const Reg finite = (fma(rest.low, excess + 1.0, excess) + 1.0) * two_to(count >> 1) * two_to(count - (count >> 1));
  const Reg is_one = equals(y, 0) | equals(x, 1) | (equals(base, 1) & equals(y, y));
  const Reg size = choose(is_one, x.like(1), choose(call(Prim::Abs, rough) < 750.0, finite, call(Prim::Exp, rough)));
  const Reg is_odd = equals(call(Prim::Abs, y - call(Prim::Trunc, y * 0.5) * 2.0), 1);
  const Reg has_no_root = (x < 0) & (base < kInfinity) & (call(Prim::Floor, y) < y);
  return choose(has_no_root, x.like(kNan), choose(is_odd, with_sign_of(size, x), size));
}

Reg integer_power(Reg base, Reg exponent) {
  Nest& nest = *base.nest;
  const Reg result = nest.variable(base.like(1));
  const Reg square = nest.variable(base);
  // Only 1 and -1 have whole powers below zero.
  const Reg is_negative = exponent < 0;
  const Reg rest = nest.variable(choose(is_negative, exponent & 1, exponent));
  nest.repeat_while(
      [&] { return 0 < nest.get(rest); },
      [&] {
        nest.set(result, nest.get(result) * choose(equals(nest.get(rest) & 1, 1), nest.get(square), base.like(1)));
        nest.set(square, nest.get(square) * nest.get(square));
        nest.set(rest, nest.get(rest) >> 1);
      });
  return choose(is_negative & call(Prim::Not, equals(call(Prim::Abs, base), 1)), base.like(0), nest.get(result));
}

// Long division in binary, in which each step is exact.
Reg remainder(Reg x, Reg y) {
  Nest& nest = *x.nest;
  const Reg divisor = call(Prim::Abs, y);
  const Reg is_defined = (call(Prim::Abs, x) < kInfinity) & (0 < divisor);
  const Reg rest = nest.variable(choose(is_defined, call(Prim::Abs, x), x.like(kNan)));
  const Reg part = nest.variable(divisor);
  nest.repeat_while([&] { return at_or_below(nest.get(part) * 2.0, nest.get(rest)); },
                    [&] { nest.set(part, nest.get(part) * 2.0); });
  nest.repeat_while([&] { return at_or_below(divisor, nest.get(rest)); },
                    [&] {
                      const Reg now = nest.get(rest);
                      nest.set(rest, choose(now < nest.get(part), now, now - nest.get(part)));
                      nest.set(part, nest.get(part) * 0.5);
                    });
  return with_sign_of(nest.get(rest), x);
}

// The binary digits of 2 / pi, after a word for those before the point.
constexpr uint64_t kTwoOverPi[] = {0,
                                   0xA2F9836E4E441529,
                                   0xFC2757D1F534DDC0,
                                   0xDB6295993C439041,
                                   0xFE5163ABDEBBC561,
                                   0xB7246E3A424DD2E0,
                                   0x06492EEA09D1921C,
                                   0xFE1DEB1CB129A73E,
                                   0xE88235F52EBB4484,
                                   0xE99C7026B45F7E41,
                                   0x3991D639835339F4,
                                   0x9C845F8BBDF9283B,
                                   0x1FF897FFDE05980F,
                                   0xEF2F118B5A0A6D1F,
                                   0x6D367ECF27CB09B7,
                                   0x4F463F669E5FEA2D,
                                   0x7527BAC7EBE5F17B,
                                   0x3D0739F78A5292EA,
                                   0x6BFB5FB11F8D5D08,
                                   0x56033046FC7B6BAB};

// For a large x, by Payne and Hanek's method. With x = m * 2^e, the earlier digits of 2 / pi give only whole turns and
// the later ones nothing, so m is multiplied by a window of 192 of them, in limbs of 32 bits.
Reg large_circular(Prim prim, Reg given) {
  constexpr int kLimbs = 6;
  constexpr int64_t kLimbMask = 0xFFFFFFFF;
  const Reg x = convert(given, DType::Float64);
  const Reg bits = reinterpret(call(Prim::Abs, x), DType::Int64);
  const Reg m = (bits & ((int64_t{1} << kFractionBits) - 1)) | int64_t{1} << kFractionBits;
  const Reg first = (bits >> kFractionBits) + (64 - 2 - kBias - kFractionBits);
  const int reachable = given.dtype() == DType::Float32 ? 3 : static_cast<int>(std::size(kTwoOverPi)) - kLimbs / 2;
  const auto word_at = [&](int step) {
    Reg word = bits.like(0);
    for (int i = 0; i < reachable; ++i) {
      word = choose(equals(first >> 6, i), bits.like(static_cast<int64_t>(kTwoOverPi[i + step])), word);
    }
    return word;
  };
  std::vector<Reg> window;  // lowest limb first
  for (int step = kLimbs / 2; step-- > 0;) {
    const Reg word = (word_at(step) << (first & 63)) | unsigned_shift(word_at(step + 1), 64 - (first & 63));
    window.insert(window.end(), {word & kLimbMask, (word >> 32) & kLimbMask});
  }
  std::vector<Reg> limbs;
  Reg carry = bits.like(0);
  for (int i = 0; i < kLimbs; ++i) {
    const Reg product = (m & kLimbMask) * window[i];
    Reg sum = carry + (product & kLimbMask);
    if (i > 0) sum = sum + (m >> 32) * window[i - 1];
    limbs.push_back(sum & kLimbMask);
    carry = (sum >> 32) + ((product >> 32) & kLimbMask);
  }
  // The top two bits count quarter turns. What is left is taken from the nearest one.
  const Reg turns = (limbs[kLimbs - 1] + (1 << 29)) >> 30;
  Reg rest = convert(limbs[kLimbs - 1] - (turns << 30), DType::Float64) * 0x1p-30;
  for (int i = 1; i < 4; ++i) {
    rest = fma(convert(limbs[kLimbs - 1 - i], DType::Float64), x.like(std::ldexp(1.0, -30 - 32 * i)), rest);
  }
  const Reg angle = rest * (pi / 2);
  const Reg sine = angle * polynomial(angle * angle, inverse_factorials(1, 17, 2, -1));
  const Reg cosine = polynomial(angle * angle, inverse_factorials(0, 16, 2, -1));
  const Reg quadrant = turns + (prim == Prim::Cos ? 1 : 0);
  const Reg is_even = equals(quadrant & 1, 0);
  const Reg size = choose(is_even, sine, cosine);
  Reg result = prim == Prim::Tan ? size / choose(is_even, cosine, call(Prim::Neg, sine))
                                 : choose(equals(quadrant & 2, 0), size, call(Prim::Neg, size));
  if (prim != Prim::Cos) result = choose(x < 0, call(Prim::Neg, result), result);
  return convert(choose(call(Prim::Abs, x) < kInfinity, result, x.like(kNan)), given.dtype());
}

// Beyond this, 1 is lost beside the square, which may overflow.
constexpr double kHugeSide = 0x1p28;

Reg inverse_sinh(Reg x) {
  const Reg size = call(Prim::Abs, x);
  const Reg is_huge = kHugeSide < size;
  const Reg excess = size + size * size / (call(Prim::Sqrt, fma(size, size, x.like(1))) + 1.0);
  return with_sign_of(call(Prim::Log1p, choose(is_huge, size, excess)) +
                          choose(is_huge, x.like(std::numbers::ln2) - 1.0 / size, x.like(0)),
                      x);
}

Reg inverse_cosh(Reg x) {
  const Reg is_huge = kHugeSide < x;
  const Reg over = x - 1.0;
  const Reg excess = choose(is_huge, over, over + call(Prim::Sqrt, over * (x + 1.0)));
  return choose(x < 1.0, x.like(kNan),
                call(Prim::Log1p, excess) + choose(is_huge, x.like(std::numbers::ln2), x.like(0)));
}

Reg inverse_tanh(Reg x) {
  const Reg size = call(Prim::Abs, x);
  return with_sign_of(call(Prim::Log1p, size * 2.0 / (1.0 - size)) * 0.5, x);
}

// For x of at least 0. Below 8, x is moved by whole steps to
// 2 + z with |z| <= 1/2, where the Taylor series keeps its digits at the zeros. Beyond, Stirling's series does.
Reg positive_log_gamma(Reg x) {
  constexpr int kStirlingFrom = 8;
  const bool is_single = x.dtype() == DType::Float32;
  const Reg near = at_most(x, x.like(kStirlingFrom));
  const Reg steps = call(Prim::Round, near);
  const Reg z = near - steps;
  std::vector<double> taylor{1 - std::numbers::egamma};
  for (int k = 2; k <= (is_single ? 13 : 28); ++k) {
    taylor.push_back((k % 2 == 0 ? 1 : -1) * (std::riemann_zeta(k) - 1) / k);
  }
  Reg factor = choose(steps < 1.0, x * (x + 1.0), choose(steps < 2.0, x, x.like(1)));
  for (int k = 2; k < kStirlingFrom; ++k) factor = factor * choose(k < steps, z + k, x.like(1));
  const Reg is_far = kStirlingFrom < x;
  const Reg logarithm = call(Prim::Log, choose(is_far, x, factor));
  std::vector<double> stirling{1.0 / 12,   -1.0 / 360,      1.0 / 1260, -1.0 / 1680,
                               1.0 / 1188, -691.0 / 360360, 1.0 / 156,  -3617.0 / 122400};
  if (is_single) stirling.resize(3);
  const Reg inverse = 1.0 / x;
  const Reg correction = fma(inverse, polynomial(inverse * inverse, stirling), x.like(std::log(2 * pi) / 2 - 0.5));
  return choose(is_far, fma(x - 0.5, logarithm - 1.0, correction),
                fma(z, polynomial(z, taylor), choose(steps < 2.0, call(Prim::Neg, logarithm), logarithm)));
}

}  // namespace

// Below zero, by reflection. Its terms cancel near the zeros there, so it is taken in float64.
Reg emit_log_gamma(Reg x) {
  Nest& nest = *x.nest;
  const Reg result = nest.variable(positive_log_gamma(call(Prim::Abs, x)));
  nest.when(holds_in_any_lane(x < 0), [&] {
    const Reg size = call(Prim::Abs, convert(x, DType::Float64));
    const Reg angle = call(Prim::Abs, size - call(Prim::Round, size)) * pi;
    const Reg sine = angle * polynomial(angle * angle, inverse_factorials(1, 23, 2, -1));
    // For a tiny x the product would underflow, and the pole's own term is all there is.
    const Reg is_tiny = size < 0x1p-70;
    const Reg mirrored = call(Prim::Neg, call(Prim::Log, size * sine / pi) + positive_log_gamma(size));
    const Reg reflected = choose(size < kInfinity, mirrored, size);
    nest.set(result, choose((x < 0) & call(Prim::Not, is_tiny), convert(reflected, x.dtype()), nest.get(result)));
  });
  return nest.get(result);
}

Reg emit_without_library(Prim prim, Reg a, Reg b) {
  switch (prim) {
    case Prim::Pow: return is_floating(a.dtype()) ? real_power(a, b) : integer_power(a, b);
    case Prim::Rem: return remainder(a, b);
    case Prim::Asinh: return inverse_sinh(a);
    case Prim::Acosh: return inverse_cosh(a);
    case Prim::Atanh: return inverse_tanh(a);
    case Prim::Log10: {
      const Wide exact = wide_log(a) * Wide{a.like(0x1.bcb7b1526e50ep-2), a.like(0x1.95355baaafad3p-57)};
      return choose((0 < a) & (a < kInfinity), exact.high + exact.low, call(Prim::Log, a));
    }
    default: return large_circular(prim, a);
  }
}

}  // namespace rl
