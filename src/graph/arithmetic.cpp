#include "graph/arithmetic.h"

#include <cmath>

#include "base/error.h"

namespace rl {
namespace {

int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0) return base == 1 ? 1 : base == -1 ? 1 - 2 * (exponent & 1) : 0;
  uint64_t result = 1;
  for (auto square = static_cast<uint64_t>(base); exponent != 0; exponent >>= 1, square *= square) {
    if (exponent & 1) result *= square;
  }
  return static_cast<int64_t>(result);
}

template <class T>
bool compare(Prim prim, T a, T b) {
  return prim == Prim::Eq ? a == b : prim == Prim::Ne ? a != b : prim == Prim::Lt ? a < b : a <= b;
}

}  // namespace

std::string_view to_text(Prim prim) {
  static constexpr std::string_view kNames[] = {
#define RL_NAME(name, kind) #name,
      RL_PRIMITIVES(RL_NAME)
#undef RL_NAME
  };
  return kNames[static_cast<int>(prim)];
}

double real_arithmetic(Prim prim, double a, double b) {
  switch (prim) {
    case Prim::Neg: return -a;
    case Prim::Abs: return std::abs(a);
    case Prim::Add: return a + b;
    case Prim::Sub: return a - b;
    case Prim::Mul: return a * b;
    case Prim::Div: return a / b;
    case Prim::Rem: return std::fmod(a, b);
    case Prim::Pow: return std::pow(a, b);
    case Prim::Max: return a >= b || std::isnan(a) ? a : b;
    case Prim::Min: return a <= b || std::isnan(a) ? a : b;
    case Prim::Floor: return std::floor(a);
    case Prim::Ceil: return std::ceil(a);
    case Prim::Trunc: return std::trunc(a);
    case Prim::Round: return std::nearbyint(a);
    case Prim::Sqrt: return std::sqrt(a);
    case Prim::Exp: return std::exp(a);
    case Prim::Expm1: return std::expm1(a);
    case Prim::Log: return std::log(a);
    case Prim::Log1p: return std::log1p(a);
    case Prim::Log2: return std::log2(a);
    case Prim::Log10: return std::log10(a);
    case Prim::Tanh: return std::tanh(a);
    case Prim::Sigmoid: return 1 / (1 + std::exp(-a));
    case Prim::Erf: return std::erf(a);
    case Prim::Erfc: return std::erfc(a);
    case Prim::Sin: return std::sin(a);
    case Prim::Cos: return std::cos(a);
    case Prim::Tan: return std::tan(a);
    case Prim::Asin: return std::asin(a);
    case Prim::Acos: return std::acos(a);
    case Prim::Atan: return std::atan(a);
    case Prim::Atan2: return std::atan2(a, b);
    case Prim::Sinh: return std::sinh(a);
    case Prim::Cosh: return std::cosh(a);
    case Prim::Asinh: return std::asinh(a);
    case Prim::Acosh: return std::acosh(a);
    case Prim::Atanh: return std::atanh(a);
    case Prim::Lgamma: {
      int sign = 0;
      return lgamma_r(a, &sign);
    }
    default: fail_as(kUnsupported, "{} is not defined on floating-point tensors", prim);
  }
}

int64_t integer_arithmetic(Prim prim, int64_t a, int64_t b, int64_t bits) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const auto negated = static_cast<int64_t>(-x);
  switch (prim) {
    case Prim::Neg: return negated;
    case Prim::Abs: return a < 0 ? negated : a;
    case Prim::Not: return ~a;
    case Prim::Add: return static_cast<int64_t>(x + y);
    case Prim::Sub: return static_cast<int64_t>(x - y);
    case Prim::Mul: return static_cast<int64_t>(x * y);
    case Prim::Div: return b == 0 ? 0 : b == -1 ? negated : a / b;
    case Prim::Rem: return b == 0 || b == -1 ? 0 : a % b;
    case Prim::Pow: return integer_power(a, b);
    case Prim::Max: return std::max(a, b);
    case Prim::Min: return std::min(a, b);
    case Prim::And: return a & b;
    case Prim::Or: return a | b;
    case Prim::Xor: return a ^ b;
    case Prim::Shl: return b < 0 || b >= bits ? 0 : static_cast<int64_t>(x << b);
    case Prim::Shr: return a >> (b < 0 || b >= bits ? 63 : b);
    default: fail_as(kUnsupported, "{} is not defined on integer tensors", prim);
  }
}

Scalar arithmetic(Prim prim, DType dtype, Scalar a, Scalar b) {
  const bool comparing = kind_of(prim) == PrimKind::Comparison;
  if (is_floating(dtype)) {
    if (comparing) return compare(prim, a.to_double(), b.to_double());
    return real_arithmetic(prim, a.to_double(), b.to_double());
  }
  if (comparing) return compare(prim, a.to_int(), b.to_int());
  if (prim == Prim::Not && dtype == DType::Bool) return !a.to_bool();
  return integer_arithmetic(prim, a.to_int(), b.to_int(), 8 * size_of(dtype));
}

Scalar identity_of(Prim reduction, DType dtype) {
  switch (reduction) {
    case Prim::ReduceSum: return 0;
    case Prim::ReduceProd: return 1;
    case Prim::ReduceMax: return Scalar::lowest(dtype);
    default: return Scalar::highest(dtype);
  }
}

}  // namespace rl
