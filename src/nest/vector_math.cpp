// Elementary functions as straight-line vector code, for float32 and float64. Each reduces its argument to a short
// range, where a polynomial does: e^x = 2^n * e^r, for example, with n = round(x / ln 2) and r = x - n ln 2.
#include "nest/vector_math.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "nest/rare_math.h"

namespace rl {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// What the functions need to know of a floating dtype.
struct Format {
  DType integer;  // of the same width
  int fraction_bits;
  int bias;
  // ln 2 in two parts, the first short enough that its product with an exponent is exact.
  double ln2_high;
  double ln2_low;
  // Beyond these, e^x is 0 or infinite, and e^-x is lost beside 1.
  double underflow;
  double overflow;
  double negligible;
  // The highest powers of the series.
  int exp_degree;
  int log_degree;
  int sine_degree;
  int cosine_degree;
  int arctangent_degree;

  // Adding this rounds to an integer, and leaves it in the low bits.
  double rounder() const { return std::ldexp(1.5, fraction_bits); }
};

constexpr Format kSingle{DType::Int32, 23, 127, 0x1.62e4p-1, std::numbers::ln2 - 0x1.62e4p-1, -104, 89, 20, 7, 9, 9,
                         10,           17};
constexpr Format kDouble{DType::Int64, 52, 1023, 0x1.62e42feep-1, 0x1.a39ef35793c76p-33, -746, 710, 40, 13, 21,
                         17,           16, 39};

const Format& format_of(Reg x) { return x.dtype() == DType::Float32 ? kSingle : kDouble; }

Reg clamped(Reg x, double low, double high) { return at_most(at_least(x, x.like(low)), x.like(high)); }

Reg magnitude_of(Reg x) { return x.nest->apply(Prim::Abs, {x}); }

Reg negated(Reg x) { return x.nest->apply(Prim::Neg, {x}); }

Reg bits_of(Reg x) { return reinterpret(x, format_of(x).integer); }

Reg power_of_two(Reg exponent) {
  const bool is_single = exponent.dtype() == DType::Int32;
  const Format& format = is_single ? kSingle : kDouble;
  return reinterpret((exponent + format.bias) << format.fraction_bits, is_single ? DType::Float32 : DType::Float64);
}

// e^x = 2^exponent * (1 + excess)
struct Exponential {
  explicit Exponential(Reg x) {
    const Format& format = format_of(x);
    const Reg shifted = fma(x, x.like(std::numbers::log2e), x.like(format.rounder()));
    const Reg whole = shifted - format.rounder();
    const Reg rest = fma(whole, x.like(-format.ln2_low), fma(whole, x.like(-format.ln2_high), x));
    exponent = bits_of(shifted) - Scalar(format.rounder()).to_bits(x.dtype());
    excess = fma(rest * rest, polynomial(rest, inverse_factorials(2, format.exp_degree, 1, 1)), rest);
  }

  Reg exponent;
  Reg excess;
};

Reg exp(Reg x) {
  // 2^exponent is applied as two factors, so that the result can overflow to infinity or be subnormal.
  const auto [exponent, excess] = Exponential(clamped(x, format_of(x).underflow, format_of(x).overflow));
  const Reg half = exponent >> 1;
  const Reg scale = power_of_two(half);
  return fma(excess, scale, scale) * power_of_two(exponent - half);
}

// 1 / (1 + e^-x), with e^-x = 2^(exponent - 1) * p(rest) for a minimax polynomial p. Unlike exp, it scales in one step:
// a subnormal e^-x would vanish when added to 1.
Reg sigmoid(Reg x) {
  if (x.dtype() == DType::Float64) return 1.0 / (exp(negated(x)) + 1.0);
  constexpr double kRounder = 0x1.8p23 + 126;
  const Reg power = clamped(x, -89, 40);
  const Reg shifted = fma(power, x.like(-std::numbers::log2e), x.like(kRounder));
  const Reg whole = shifted - kRounder;
  const Reg rest = fma(whole, x.like(kSingle.ln2_low), fma(whole, x.like(kSingle.ln2_high), power));
  const Reg scale = reinterpret(reinterpret(shifted, DType::Int32) << 23, DType::Float32);
  return 1.0 / fma(polynomial(rest, {2, -2, 0.999999869, -0.33333041, 0.0833367797, -0.0167374714, 0.00276291195}),
                   scale, x.like(1));
}

// Subtracting 1 magnifies errors, so this keeps what each large step rounds away, and adds it to the small terms.
Reg expm1(Reg x) {
  const Format& format = format_of(x);
  x = clamped(x, -format.negligible, format.overflow);
  const Reg shifted = fma(x, x.like(std::numbers::log2e), x.like(format.rounder()));
  const Reg whole = shifted - format.rounder();
  const Reg exponent = bits_of(shifted) - Scalar(format.rounder()).to_bits(x.dtype());
  const Reg coarse = fma(whole, x.like(-format.ln2_high), x);
  const Reg rest = fma(whole, x.like(-format.ln2_low), coarse);
  const Reg lost = fma(whole, x.like(-format.ln2_low), coarse - rest);
  const Reg tail = fma(rest * rest, polynomial(rest, inverse_factorials(2, format.exp_degree + 1, 1, 1)), lost);
  const Reg half_scale = power_of_two(exponent - 1);
  const Reg start = half_scale - 0.5;
  const Reg head = fma(rest, half_scale, start);
  const Reg half = head + fma(tail, half_scale, fma(rest, half_scale, start - head));
  return choose(equals(exponent, 0), rest + tail, half * 2.0);
}

Reg tanh(Reg x) {
  const auto [exponent, excess] = Exponential(at_most(magnitude_of(x) * 2.0, x.like(format_of(x).negligible)));
  const Reg scale = power_of_two(exponent);
  const Reg less_one = fma(excess, scale, scale - 1.0);
  return with_sign_of(less_one / (less_one + 2.0), x);
}

// Gives combine(e, ln m), where x = 2^e * m and m lies between the square roots of 1/2 and 2.
template <class Combine>
Reg logarithm(Reg x, Combine combine) {
  const Format& format = format_of(x);
  const int lift = format.fraction_bits + 1;
  const Reg subnormal = x < std::ldexp(1.0, 1 - format.bias);
  const Reg bits = bits_of(choose(subnormal, x * std::ldexp(1.0, lift), x));
  const Reg exponent = (bits - Scalar(std::numbers::sqrt2 / 2).to_bits(x.dtype())) >> format.fraction_bits;
  const Reg f = reinterpret(bits - (exponent << format.fraction_bits), x.dtype()) - 1.0;
  // ln(1 + f) = 2 atanh(s), and 2s = f - sf.
  const Reg s = f / (f + 2.0);
  const Reg square = s * s;
  std::vector<double> coefficients;
  for (int power = 3; power <= format.log_degree; power += 2) coefficients.push_back(2.0 / power);
  const Reg fraction = fma(s, square * polynomial(square, coefficients) - f, f);
  const Reg whole = convert(convert(exponent, DType::Int32), x.dtype());
  const Reg finite = combine(whole - choose(subnormal, x.like(lift), x.like(0)), fraction);
  const Reg outside = choose(equals(x, 0), x.like(-kInfinity), x.like(kNan));
  return choose(0 < x, choose(x < kInfinity, finite, x), outside);
}

Reg log(Reg x) {
  return logarithm(x, [](Reg e, Reg fraction) {
    return fma(e, e.like(format_of(e).ln2_high), fma(e, e.like(format_of(e).ln2_low), fraction));
  });
}

Reg log2(Reg x) {
  return logarithm(x, [](Reg e, Reg fraction) { return fma(fraction, e.like(std::numbers::log2e), e); });
}

// The factor x / ((1 + x) - 1) corrects for the rounding error of 1 + x.
Reg log1p(Reg x) {
  const Reg sum = x + 1.0;
  return choose(equals(sum, 1) | equals(x, kInfinity), x, log(sum) * (x / (sum - 1.0)));
}

// These two are for float32. They work in float64, so that whole results come out exact.
Reg log10(Reg x) { return convert(log(convert(x, DType::Float64)) * std::numbers::log10e, DType::Float32); }

Reg power(Reg x, Reg y) {
  Nest& nest = *x.nest;
  const int lanes = std::max(x.lanes(), y.lanes());
  x = nest.splat(x, lanes);
  const Reg base = magnitude_of(x);
  const Reg product = log(convert(base, DType::Float64)) * convert(y, DType::Float64);
  const auto [exponent, excess] = Exponential(clamped(product, kSingle.underflow - 1, kSingle.overflow));
  const Reg scale = power_of_two(exponent);
  const Reg is_one = equals(y, 0) | equals(x, 1) | (equals(base, 1) & equals(magnitude_of(y), kInfinity));
  const Reg size = choose(is_one, x.like(1), convert(fma(excess, scale, scale), DType::Float32));
  const Reg is_odd = equals(magnitude_of(y - nest.apply(Prim::Trunc, {y * 0.5}) * 2.0), 1);
  const Reg has_no_root = (x < 0) & (base < kInfinity) & (nest.apply(Prim::Floor, {y}) < y);
  return choose(has_no_root, x.like(kNan), choose(is_odd, with_sign_of(size, x), size));
}

// For float64 and x >= 0, as e^(-x^2) * (1 + p) / (2x + 1), where p is a Chebyshev fit in (x - 4) / (x + 4).
Reg positive_erfc(Reg x) {
  x = at_most(x, x.like(27.3));
  const Reg fit =
      polynomial((x - 4.0) / (x + 4.0),
                 {0.2329951186255525,     -0.13962111684056286,    0.015379652102621091,    0.0680970542547336,
                  -0.10103906603637362,   0.09373283499690535,     -0.0663303658110103,     0.03716751556105671,
                  -0.016197734065502876,  0.005031969765051122,    -0.0007577732963739462,  -0.00019925553476007838,
                  0.0001506220523230599,  -2.4403160497192634e-05, -1.1224293594679385e-05, 5.718067004785881e-06,
                  3.006053020270926e-07,  -8.356886054802244e-07,  6.326381936013846e-08,   1.1597564919712835e-07,
                  -7.796210935750394e-09, -1.3952812123042382e-08, -1.907388627007971e-09});
  // Rounding the square would cost digits, so it is that of x's upper half, and a small rest.
  const Reg upper = reinterpret(bits_of(x) & -(int64_t{1} << 27), DType::Float64);
  const Reg rest = (upper - x) * (upper + x);
  const Reg excess = fma(fit + 1.0, rest * polynomial(rest, {1, 0.5, 1.0 / 6}), fit);
  const Reg decay = exp(negated(upper * upper));
  return fma(decay, excess, decay) / fma(x, x.like(2), x.like(1));
}

// For float64 below 1 in size, from a Chebyshev fit of erf(x) / x - 1.
Reg small_erf(Reg x) {
  return fma(x,
             polynomial(x * x, {0.12837916709551256, -0.37612638903183543, 0.11283791670945006, -0.02686617064323777,
                                0.0052239776071164225, -0.0008548325975389692, 0.00012055294904839707,
                                -1.492473690741966e-05, 1.6447424703317362e-06, -1.6208483801871705e-07,
                                1.3720064546777686e-08, -7.795898827002142e-10}),
             x);
}

Reg erfc(Reg x) {
  const Reg tail = positive_erfc(magnitude_of(x));
  return choose(magnitude_of(x) < 0.5, 1.0 - small_erf(x), choose(x < 0, 2.0 - tail, tail));
}

// For float32, a minimax fit of erf(x) / x, up to where erf rounds to 1.
Reg erf(Reg x) {
  const Reg size = magnitude_of(x);
  const Reg square = x * x;
  if (x.dtype() == DType::Float64) {
    return choose(size < 1.0, small_erf(x), with_sign_of(1.0 - positive_erfc(size), x));
  }
  const Reg above =
      polynomial(square, {1.12837915, 0.19040846, 0.0527489661, 0.00376569735, 0.000284883619, 2.05005939e-06});
  const Reg below = polynomial(square, {1, 0.502077844, 0.114109917, 0.0149693776, 0.00116255335, 3.80914744e-05});
  return with_sign_of(choose(3.92 < size, x.like(1), at_most(size * above / below, x.like(1))), x);
}

// The angle of the point (x, y). The ratio of the smaller side to the larger is brought below tan(pi / 8), where the
// series is quick.
Reg arctangent(Reg y, Reg x) {
  using std::numbers::pi;
  const int lanes = std::max(x.lanes(), y.lanes());
  x = x.nest->splat(x, lanes);
  y = x.nest->splat(y, lanes);
  const Reg is_steep = magnitude_of(x) < magnitude_of(y);
  Reg large = magnitude_of(choose(is_steep, y, x));
  Reg small = magnitude_of(choose(is_steep, x, y));
  // Two zeros make an angle of 0, and two infinities one of pi / 4. Halving keeps the sum below finite.
  const Reg are_equal = equals(small, large);
  const Reg scale = choose(0x1p100 < large, x.like(0.5), x.like(1));
  small = choose(are_equal, choose(equals(large, 0), large, x.like(1)), small * scale);
  large = choose(are_equal, x.like(1), large * scale);
  const Reg is_wide = large * (std::numbers::sqrt2 - 1) < small;
  const Reg rest = choose(is_wide, small - large, small) / choose(is_wide, small + large, large);
  std::vector<double> coefficients;
  for (int power = 3; power <= format_of(x).arctangent_degree; power += 2) {
    coefficients.push_back((power % 4 == 1 ? 1.0 : -1.0) / power);
  }
  const Reg square = rest * rest;
  const Reg part = fma(rest * square, polynomial(square, coefficients), rest);
  // The angle is some eighths of a turn, plus or minus that. An eighth comes in two parts, so that it is rounded once.
  const Reg is_behind = bits_of(x) < 0;
  Reg eighths = choose(is_wide, x.like(1), x.like(0));
  eighths = choose(is_steep, 2.0 - eighths, eighths);
  eighths = choose(is_behind, 4.0 - eighths, eighths);
  const double high = x.dtype() == DType::Float32 ? static_cast<float>(pi / 4) : pi / 4;
  const double low = pi / 4 - high + 0x1.1a62633145c07p-55;
  const Reg signed_part = choose(x.nest->apply(Prim::Xor, {is_steep, is_behind}), negated(part), part);
  return with_sign_of(magnitude_of(fma(eighths, x.like(high), fma(eighths, x.like(low), signed_part))), y);
}

// The other side of a right triangle whose hypotenuse is 1.
Reg other_side(Reg x) { return x.nest->apply(Prim::Sqrt, {(1.0 - x) * (1.0 + x)}); }

// e^|x| / 2, which is finite a little further than e^|x| is.
Reg half_exponential(Reg x) {
  const auto [exponent, excess] = Exponential(at_most(magnitude_of(x), x.like(format_of(x).overflow + 1)));
  const Reg half = exponent >> 1;
  const Reg scale = power_of_two(half - 1);
  return fma(excess, scale, scale) * power_of_two(exponent - half);
}

Reg cosh(Reg x) {
  const Reg half = half_exponential(x);
  return half + 0.25 / half;
}

// Below 1, the difference would lose digits, so the series takes over.
Reg sinh(Reg x) {
  const Reg half = half_exponential(x);
  const Reg square = x * x;
  const Reg series = fma(x * square, polynomial(square, inverse_factorials(3, format_of(x).sine_degree + 2, 2, 1)), x);
  return choose(magnitude_of(x) < 1.0, series, with_sign_of(half - 0.25 / half, x));
}

Reg call_library(LibraryCall call, Reg a, Reg b, Reg library) {
  if (!library) return emit_without_library(call.prim, a, b);
  Nest& nest = *a.nest;
  const int lanes = std::max(a.lanes(), b.lanes());
  const Reg data = nest.scratch(size_of(a.dtype()) * lanes * 2);
  nest.store(data, nest.constant(0), nest.splat(a, lanes));
  nest.store(data, nest.constant(lanes), nest.splat(b, lanes));
  nest.add(Nest::Op::Call, DType::Int64, 1, {library, nest.constant(call.code()), nest.constant(lanes), data});
  return nest.load(a.dtype(), lanes, data, nest.constant(0));
}

// The divisor is cut in two, so that each product with a small quotient is exact. The library takes the other
// quotients.
Reg remainder(Reg x, Reg y, Reg library) {
  Nest& nest = *x.nest;
  x = nest.splat(x, std::max(x.lanes(), y.lanes()));
  const Reg size = convert(magnitude_of(x), DType::Float64);
  const Reg divisor = convert(magnitude_of(y), DType::Float64);
  const Reg quotient = magnitude_of(x) / magnitude_of(y);
  const Reg whole = convert(nest.apply(Prim::Trunc, {quotient}), DType::Float64);
  const bool is_single = x.dtype() == DType::Float32;
  const Reg high = is_single ? divisor : reinterpret(reinterpret(divisor, DType::Int64) & -(1 << 27), DType::Float64);
  const Reg rest = is_single ? size - whole * high : (size - whole * high) - whole * (divisor - high);
  // Rounding may have made the quotient one too large.
  const Reg result = nest.variable(with_sign_of(convert(choose(rest < 0, rest + divisor, rest), x.dtype()), x));
  const Reg is_easy = (quotient < 0x1p23) & (magnitude_of(y) < (is_single ? kInfinity : 0x1p990));
  const Reg is_hard = nest.apply(Prim::Not, {is_easy});
  nest.when(holds_in_any_lane(is_hard),
            [&] { nest.set(result, call_library({Prim::Rem, x.dtype(), false}, x, y, library)); });
  return nest.get(result);
}

// Whole quarter turns are taken off in float64, in parts whose products with their number are exact. The library takes
// arguments that are too large for that.
Reg circular(Prim prim, Reg x, Reg library) {
  Nest& nest = *x.nest;
  const Format& format = format_of(x);
  const bool is_single = x.dtype() == DType::Float32;
  const std::vector<double> quarter_turn =
      is_single ? std::vector{0x1.921fb5p0, 0x1.110b4611a6263p-26}
                : std::vector{0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69, 0x1.b839a252049c1p-104};
  Reg rest = convert(x, DType::Float64);
  const Reg shifted = fma(rest, rest.like(2 / std::numbers::pi), rest.like(kDouble.rounder()));
  const Reg turns = shifted - kDouble.rounder();
  for (const double part : quarter_turn) rest = fma(turns, turns.like(-part), rest);
  rest = convert(rest, x.dtype());
  const Reg quadrant = convert(bits_of(shifted), format.integer) + (prim == Prim::Cos ? 1 : 0);
  const Reg square = rest * rest;
  const Reg sine = rest * polynomial(square, inverse_factorials(1, format.sine_degree, 2, -1));
  const Reg cosine = polynomial(square, inverse_factorials(0, format.cosine_degree, 2, -1));
  const Reg is_even = equals(quadrant & 1, 0);
  const Reg size = choose(is_even, sine, cosine);
  const Reg result = nest.variable(prim == Prim::Tan ? size / choose(is_even, cosine, negated(sine))
                                                     : choose(equals(quadrant & 2, 0), size, negated(size)));
  const Reg too_large = (is_single ? 0x1p24 : 0x1p20) < magnitude_of(x);
  nest.when(holds_in_any_lane(too_large), [&] {
    nest.set(result, choose(too_large, call_library({prim, x.dtype(), true}, x, x, library), nest.get(result)));
  });
  return nest.get(result);
}

bool has_instruction(Prim prim, DType dtype) {
  return (kind_of(prim) != PrimKind::RealMath || prim <= Prim::Sqrt) && prim != Prim::Pow &&
         (prim != Prim::Rem || !is_floating(dtype));
}

}  // namespace

Reg polynomial(Reg x, const std::vector<double>& coefficients) {
  Reg sum = x.like(coefficients.back());
  for (size_t i = coefficients.size() - 1; i-- > 0;) sum = fma(sum, x, x.like(coefficients[i]));
  return sum;
}

std::vector<double> inverse_factorials(int first, int last, int step, double sign) {
  std::vector<double> coefficients;
  double factorial = 1;
  for (int n = 0; n <= last; factorial *= ++n) {
    if (n < first || (n - first) % step != 0) continue;
    coefficients.push_back(1 / factorial);
    factorial *= sign;
  }
  return coefficients;
}

Reg with_sign_of(Reg magnitude, Reg x) {
  return reinterpret(bits_of(magnitude) | (bits_of(x) & Scalar::lowest(format_of(x).integer)), x.dtype());
}

Reg holds_in_any_lane(Reg condition) {
  return condition.lanes() > 1 ? condition.nest->fold(Prim::Or, condition) : condition;
}

Reg emit_primitive(Prim prim, DType dtype, std::initializer_list<Reg> operands, Reg library) {
  const Reg x = *operands.begin();
  const Reg last = *(operands.end() - 1);
  if (has_instruction(prim, dtype)) return x.nest->apply(prim, operands, dtype);
  switch (prim) {
    case Prim::Exp: return exp(x);
    case Prim::Expm1: return expm1(x);
    case Prim::Sigmoid: return sigmoid(x);
    case Prim::Tanh: return tanh(x);
    case Prim::Log: return log(x);
    case Prim::Log2: return log2(x);
    case Prim::Log1p: return log1p(x);
    case Prim::Sin:
    case Prim::Cos:
    case Prim::Tan: return circular(prim, x, library);
    case Prim::Atan: return arctangent(x, x.like(1));
    case Prim::Atan2: return arctangent(x, last);
    case Prim::Asin: return arctangent(x, other_side(x));
    case Prim::Acos: return arctangent(other_side(x), x);
    case Prim::Sinh: return sinh(x);
    case Prim::Cosh: return cosh(x);
    case Prim::Erf: return erf(x);
    case Prim::Erfc: return convert(erfc(convert(x, DType::Float64)), dtype);
    case Prim::Lgamma: return emit_log_gamma(x);
    case Prim::Rem: return remainder(x, last, library);
    default: break;
  }
  switch (dtype == DType::Float32 ? prim : Prim::Copy) {
    case Prim::Log10: return log10(x);
    case Prim::Pow: return power(x, last);
    default: return call_library({prim, dtype, false}, x, last, library);
  }
}

Reg emit_decay(Reg x) {
  const auto [exponent, excess] = Exponential(x);
  const Reg scale = power_of_two(exponent);
  return choose(x < (1 - format_of(x).bias) * std::numbers::ln2, x.like(0), fma(excess, scale, scale));
}

Reg emit_python_function(Prim prim, std::initializer_list<Reg> operands, Reg library) {
  const Reg x = *operands.begin();
  return has_instruction(prim, DType::Float64)
             ? x.nest->apply(prim, operands, DType::Float64)
             : call_library({prim, DType::Float64, true}, x, *(operands.end() - 1), library);
}

}  // namespace rl
