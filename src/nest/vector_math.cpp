#include "nest/vector_math.h"

#include <limits>
#include <numbers>

#include "graph/arithmetic.h"

namespace rl {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// ln 2 in two parts, the first short enough that its product with an exponent is exact.
constexpr double kLn2High = 0x1.62e4p-1;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

// Lowest power first.
Reg polynomial(Reg x, std::initializer_list<double> coefficients) {
  const double* coefficient = coefficients.end();
  Reg sum = x.like(*--coefficient);
  while (coefficient != coefficients.begin()) sum = fma(sum, x, x.like(*--coefficient));
  return sum;
}

Reg clamped(Reg x, double low, double high) { return at_most(at_least(x, x.like(low)), x.like(high)); }

Reg power_of_two(Reg exponent) { return reinterpret((exponent + 127) << 23, DType::Float32); }

Reg magnitude_of(Reg x) { return x.nest->apply(Prim::Abs, {x}); }

Reg with_sign_of(Reg magnitude, Reg x) {
  return reinterpret(reinterpret(magnitude, DType::Int32) | (reinterpret(x, DType::Int32) & INT32_MIN), DType::Float32);
}

// e^x = 2^exponent * (1 + excess)
struct Exponential {
  explicit Exponential(Reg x) {
    // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
    const Reg shifted = fma(x, x.like(std::numbers::log2e), x.like(0x1.8p23));
    const Reg whole = shifted - 0x1.8p23;
    const Reg rest = fma(whole, x.like(-kLn2Low), fma(whole, x.like(-kLn2High), x));
    exponent = reinterpret(shifted, DType::Int32) - 0x4B400000;
    excess = fma(rest * rest, polynomial(rest, {1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040}), rest);
  }

  Reg exponent;
  Reg excess;
};

Reg exp(Reg x) {
  // 2^exponent is applied as two factors, so that the result can overflow to infinity or be subnormal.
  const auto [exponent, excess] = Exponential(clamped(x, -104, 89));
  const Reg half = exponent >> 1;
  const Reg scale = power_of_two(half);
  return fma(excess, scale, scale) * power_of_two(exponent - half);
}

// 1 / (1 + e^-x), with e^-x = 2^(exponent - 1) * p(rest) for a minimax polynomial p. Unlike exp, it scales in one step:
// a subnormal e^-x would vanish when added to 1.
Reg sigmoid(Reg x) {
  constexpr double kRounder = 0x1.8p23 + 126;
  const Reg power = clamped(x, -89, 40);
  const Reg shifted = fma(power, x.like(-std::numbers::log2e), x.like(kRounder));
  const Reg whole = shifted - kRounder;
  const Reg rest = fma(whole, x.like(kLn2Low), fma(whole, x.like(kLn2High), power));
  const Reg scale = reinterpret(reinterpret(shifted, DType::Int32) << 23, DType::Float32);
  return 1.0 / fma(polynomial(rest, {2, -2, 0.999999869, -0.33333041, 0.0833367797, -0.0167374714, 0.00276291195}),
                   scale, x.like(1));
}

Reg expm1(Reg x) {
  const auto [exponent, excess] = Exponential(clamped(x, -20, 89));
  const Reg half_scale = power_of_two(exponent - 1);
  return choose(equals(exponent, 0), excess, fma(excess, half_scale, half_scale - 0.5) * 2.0);
}

Reg tanh(Reg x) {
  const auto [exponent, excess] = Exponential(at_most(magnitude_of(x) * 2.0, x.like(20)));
  const Reg scale = power_of_two(exponent);
  const Reg less_one = fma(excess, scale, scale - 1.0);
  return with_sign_of(less_one / (less_one + 2.0), x);
}

// Gives combine(e, ln m), where x = 2^e * m and m lies between the square roots of 1/2 and 2.
template <class Combine>
Reg logarithm(Reg x, Combine combine) {
  const Reg subnormal = x < 0x1p-126;
  const Reg bits = reinterpret(choose(subnormal, x * 0x1p24, x), DType::Int32);
  const Reg exponent = (bits - 0x3F3504F3) >> 23;
  const Reg f = reinterpret(bits - (exponent << 23), DType::Float32) - 1.0;
  // ln(1 + f) = 2 atanh(s), and 2s = f - sf.
  const Reg s = f / (f + 2.0);
  const Reg square = s * s;
  const Reg fraction = fma(s, square * polynomial(square, {2. / 3, 2. / 5, 2. / 7, 2. / 9}) - f, f);
  const Reg finite = combine(convert(exponent, DType::Float32) - choose(subnormal, x.like(24), x.like(0)), fraction);
  const Reg outside = choose(equals(x, 0), x.like(-kInfinity), x.like(std::numeric_limits<double>::quiet_NaN()));
  return choose(0 < x, choose(x < kInfinity, finite, x), outside);
}

Reg log(Reg x) {
  return logarithm(x, [](Reg e, Reg fraction) { return fma(e, e.like(kLn2High), fma(e, e.like(kLn2Low), fraction)); });
}

Reg log2(Reg x) {
  return logarithm(x, [](Reg e, Reg fraction) { return fma(fraction, e.like(std::numbers::log2e), e); });
}

// The factor x / ((1 + x) - 1) corrects for the rounding error of 1 + x.
Reg log1p(Reg x) {
  const Reg sum = x + 1.0;
  return choose(equals(sum, 1) | equals(x, kInfinity), x, log(sum) * (x / (sum - 1.0)));
}

// A minimax fit of erf(x) / x, up to where erf rounds to 1.
Reg erf(Reg x) {
  const Reg size = magnitude_of(x);
  const Reg square = x * x;
  const Reg above =
      polynomial(square, {1.12837915, 0.19040846, 0.0527489661, 0.00376569735, 0.000284883619, 2.05005939e-06});
  const Reg below = polynomial(square, {1, 0.502077844, 0.114109917, 0.0149693776, 0.00116255335, 3.80914744e-05});
  return with_sign_of(choose(3.92 < size, x.like(1), at_most(size * above / below, x.like(1))), x);
}

Reg call_library(Prim prim, Reg a, Reg b, Reg library) {
  Nest& nest = *a.nest;
  const int lanes = std::max(a.lanes(), b.lanes());
  const Reg data = nest.scratch(size_of(a.dtype()) * lanes * 2);
  nest.store(data, nest.constant(0), nest.splat(a, lanes));
  nest.store(data, nest.constant(lanes), nest.splat(b, lanes));
  const Reg code = nest.constant(static_cast<int>(prim) | static_cast<int>(a.dtype()) << 8);
  nest.add(Nest::Op::Call, DType::Int64, 1, {library, code, nest.constant(lanes), data});
  return nest.load(a.dtype(), lanes, data, nest.constant(0));
}

// The argument is reduced in float64, which is exact enough up to 2^24. The library takes anything larger.
Reg sine_or_cosine(Prim prim, Reg x, Reg library) {
  constexpr double kQuarterTurnHigh = 0x1.921fb5p0;
  constexpr double kQuarterTurnLow = 0x1.110b4611a6263p-26;
  Nest& nest = *x.nest;
  const Reg wide = convert(x, DType::Float64);
  const Reg turns = nest.apply(Prim::Round, {wide * (2 / std::numbers::pi)});
  const Reg rest = convert(wide - turns * kQuarterTurnHigh - turns * kQuarterTurnLow, DType::Float32);
  const Reg quadrant = convert(convert(turns, DType::Float32), DType::Int32) + (prim == Prim::Cos ? 1 : 0);
  const Reg square = rest * rest;
  const Reg sine = rest * polynomial(square, {1, -1. / 6, 1. / 120, -1. / 5040, 1. / 362880});
  const Reg cosine = polynomial(square, {1, -1. / 2, 1. / 24, -1. / 720, 1. / 40320, -1. / 3628800});
  const Reg unsigned_result = choose(equals(quadrant & 1, 0), sine, cosine);
  const Reg result =
      nest.variable(choose(equals(quadrant & 2, 0), unsigned_result, nest.apply(Prim::Neg, {unsigned_result})));
  const Reg too_large = 0x1p24 < magnitude_of(x);
  nest.when(x.lanes() > 1 ? nest.fold(Prim::Or, too_large) : too_large,
            [&] { nest.set(result, choose(too_large, call_library(prim, x, x, library), nest.get(result))); });
  return nest.get(result);
}

}  // namespace

Reg emit_primitive(Prim prim, DType dtype, std::initializer_list<Reg> operands, Reg library) {
  const Reg x = *operands.begin();
  if (prim == Prim::Sigmoid && dtype != DType::Float32) {
    return 1.0 / (emit_primitive(Prim::Exp, dtype, {x.nest->apply(Prim::Neg, {x})}, library) + 1.0);
  }
  switch (dtype == DType::Float32 ? prim : Prim::Copy) {
    case Prim::Exp: return exp(x);
    case Prim::Expm1: return expm1(x);
    case Prim::Sigmoid: return sigmoid(x);
    case Prim::Tanh: return tanh(x);
    case Prim::Log: return log(x);
    case Prim::Log2: return log2(x);
    case Prim::Log1p: return log1p(x);
    case Prim::Erf: return erf(x);
    case Prim::Sin:
    case Prim::Cos: return sine_or_cosine(prim, x, library);
    default: break;
  }
  const bool has_no_instruction = (kind_of(prim) == PrimKind::RealMath && prim > Prim::Sqrt) || prim == Prim::Pow ||
                                  (prim == Prim::Rem && is_floating(dtype));
  return has_no_instruction ? call_library(prim, x, *(operands.end() - 1), library)
                            : x.nest->apply(prim, operands, dtype);
}

void library_math(int64_t code, int64_t count, std::byte* data) {
  const auto prim = static_cast<Prim>(code & 0xFF);
  const auto dtype = static_cast<DType>(code >> 8);
  if (dtype == DType::Float32) {
    auto* reals = reinterpret_cast<float*>(data);
    float_arithmetic(prim, count, reals, reals + count);
  } else if (dtype == DType::Float64) {
    auto* reals = reinterpret_cast<double*>(data);
    for (int64_t i = 0; i < count; ++i) reals[i] = real_arithmetic(prim, reals[i], reals[count + i]);
  } else {
    const int64_t bytes = count * size_of(dtype);
    for (std::byte* element = data; element < data + bytes; element += size_of(dtype)) {
      arithmetic(prim, dtype, Scalar::load(element, dtype), Scalar::load(element + bytes, dtype)).store(element, dtype);
    }
  }
}

}  // namespace rl
