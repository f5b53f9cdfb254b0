// Python's math module. Archives spell the same functions as torch.f, and those give NaN where Python raises.
#include <cmath>
#include <numbers>
#include <numeric>

#include "graph/arithmetic.h"
#include "ops/python/python.h"

namespace rl {
namespace {

constexpr double kRadiansPerDegree = std::numbers::pi / 180;

// Where an infinite result of finite arguments comes from.
enum class Infinity : uint8_t { Pole, Overflow };

double checked(double result, Infinity cause, double x, double y = 0) {
  const bool infinite = std::isinf(result) && std::isfinite(x) && std::isfinite(y);
  if (infinite && cause == Infinity::Overflow) fail_as(kOverflowError, "math range error for {}", x);
  if (infinite || (std::isnan(result) && !std::isnan(x) && !std::isnan(y))) {
    fail_as(kValueError, "math domain error for {}", x);
  }
  return result;
}

template <Prim prim, Infinity cause = Infinity::Pole>
double raising(double x) {
  return checked(real_arithmetic(prim, x, 0), cause, x);
}

template <Prim prim>
Value quiet(const Value& x) {
  return real_arithmetic(prim, x.as_float(), 0);
}

template <Prim prim>
Value whole(const Value& x) {
  return x.is_integral() ? x.as_int() : checked_int(real_arithmetic(prim, unbox(x, As<double>()), 0));
}

double logarithm(double x, double base) {
  const double numerator = raising<Prim::Log>(x);
  if (base == 1) fail_as(kZeroDivisionError, "a logarithm has no base 1");
  return numerator / raising<Prim::Log>(base);
}

double power(double x, double y) { return checked(std::pow(x, y), x == 0 ? Infinity::Pole : Infinity::Overflow, x, y); }

double gamma_function(double x) { return checked(std::tgamma(x), x == 0 ? Infinity::Pole : Infinity::Overflow, x); }

Value scale_by_power_of_two(const Value& x, const Value& exponent) {
  const double real = unbox(x, As<double>());
  const auto shift = static_cast<int>(std::clamp<int64_t>(as_index(exponent), INT32_MIN, INT32_MAX));
  return checked(std::ldexp(real, shift), Infinity::Overflow, real);
}

Value fraction_and_exponent(const Value& x) {
  int exponent = 0;
  const double fraction = std::frexp(unbox(x, As<double>()), &exponent);
  return Value::tuple({fraction, exponent});
}

Value fraction_and_whole(const Value& x) {
  double whole_part = 0;
  const double fraction = std::modf(unbox(x, As<double>()), &whole_part);
  return Value::tuple({fraction, whole_part});
}

int64_t natural(const Value& value, const char* function) {
  const int64_t n = as_index(value);
  if (n < 0) fail_as(kValueError, "{}() is not defined for the negative number {}", function, n);
  return n;
}

int64_t magnitude(const Value& value) {
  const int64_t n = as_index(value);
  return n < 0 ? checked_subtract(0, n) : n;
}

Value factorial(const Value& value) {
  int64_t result = 1;
  for (int64_t i = natural(value, "factorial"); i > 1; --i) result = checked_multiply(result, i);
  return result;
}

Value combinations(const Value& items, const Value& chosen) {
  const int64_t n = natural(items, "comb");
  const int64_t k = natural(chosen, "comb");
  int64_t result = k <= n;
  for (int64_t i = 1; i <= std::min(k, n - k); ++i) {
    const int64_t common = std::gcd(result, i);
    result = checked_multiply(result / common, (n - i + 1) / (i / common));
  }
  return result;
}

Value integer_root(const Value& value) {
  const auto square = static_cast<uint64_t>(natural(value, "isqrt"));
  // Converting may have rounded it up to the next square.
  const auto root = static_cast<uint64_t>(std::sqrt(static_cast<double>(square)));
  return static_cast<int64_t>(root - (root * root > square));
}

Value greatest_common_divisor(Rest integers) {
  int64_t result = 0;
  for (const Value& value : integers) result = std::gcd(result, magnitude(value));
  return result;
}

Value least_common_multiple(Rest integers) {
  int64_t result = 1;
  for (const Value& value : integers) {
    const int64_t n = magnitude(value);
    result = n == 0 ? 0 : checked_multiply(result, n / std::gcd(result, n));
  }
  return result;
}

Value hypotenuse(Rest coordinates) {
  long double length = 0;
  for (const Value& value : coordinates) {
    length = std::hypot(length, static_cast<long double>(unbox(value, As<double>())));
  }
  return static_cast<double>(length);
}

Value product_of(const Value& iterable, const Value& start) {
  Value result = start;
  for (const Value& item : collect(iterable)) result = call_operator("aten::mul", {result, item});
  return result;
}

bool is_close(double a, double b, double relative, double absolute) {
  if (relative < 0 || absolute < 0) fail_as(kValueError, "tolerances must be non-negative");
  if (a == b || std::isinf(a) || std::isinf(b)) return a == b;
  return std::abs(a - b) <= std::max(relative * std::max(std::abs(a), std::abs(b)), absolute);
}

#define RL_REAL_FUNCTION(name, prim, cause)                                     \
  {"math::" name "(float x) -> float", raising<Prim::prim, Infinity::cause>}, { \
    "aten::" name "(float a) -> float", quiet<Prim::prim>, kTotal               \
  }

const Operators operators{
    RL_REAL_FUNCTION("sqrt", Sqrt, Pole),
    RL_REAL_FUNCTION("exp", Exp, Overflow),
    RL_REAL_FUNCTION("expm1", Expm1, Overflow),
    RL_REAL_FUNCTION("log", Log, Pole),
    RL_REAL_FUNCTION("log1p", Log1p, Pole),
    RL_REAL_FUNCTION("log2", Log2, Pole),
    RL_REAL_FUNCTION("log10", Log10, Pole),
    RL_REAL_FUNCTION("sin", Sin, Pole),
    RL_REAL_FUNCTION("cos", Cos, Pole),
    RL_REAL_FUNCTION("tan", Tan, Pole),
    RL_REAL_FUNCTION("asin", Asin, Pole),
    RL_REAL_FUNCTION("acos", Acos, Pole),
    RL_REAL_FUNCTION("atan", Atan, Pole),
    RL_REAL_FUNCTION("sinh", Sinh, Overflow),
    RL_REAL_FUNCTION("cosh", Cosh, Overflow),
    RL_REAL_FUNCTION("tanh", Tanh, Pole),
    RL_REAL_FUNCTION("asinh", Asinh, Pole),
    RL_REAL_FUNCTION("acosh", Acosh, Pole),
    RL_REAL_FUNCTION("atanh", Atanh, Pole),
    RL_REAL_FUNCTION("erf", Erf, Pole),
    RL_REAL_FUNCTION("erfc", Erfc, Pole),
    RL_REAL_FUNCTION("lgamma", Lgamma, Pole),

    {"math::floor(float x) -> int", whole<Prim::Floor>},
    {"math::ceil(float x) -> int", whole<Prim::Ceil>},
    {"math::trunc(float x) -> int", whole<Prim::Trunc>},
    {"math::fabs(float x) -> float", raising<Prim::Abs>, kTotal},
    {"math::gamma(float x) -> float", gamma_function},
    {"math::degrees(float x) -> float", +[](double x) { return x * (180 / std::numbers::pi); }, kTotal},
    {"math::radians(float x) -> float", +[](double x) { return x * kRadiansPerDegree; }, kTotal},
    {"math::isnan(float x) -> bool", +[](double x) { return std::isnan(x); }, kTotal},
    {"math::isinf(float x) -> bool", +[](double x) { return std::isinf(x); }, kTotal},
    {"math::isfinite(float x) -> bool", +[](double x) { return std::isfinite(x); }, kTotal},
    {"math::isclose(float a, float b, *, float rel_tol=1e-9, float abs_tol=0) -> bool", is_close},
    {"math::log(float x, float base) -> float", logarithm},
    {"math::pow(float x, float y) -> float", power},
    {"math::atan2(float y, float x) -> float", +[](double y, double x) { return std::atan2(y, x); }, kTotal},
    {"math::copysign(float x, float y) -> float", +[](double x, double y) { return std::copysign(x, y); }, kTotal},
    {"math::fmod(float x, float y) -> float",
     +[](double x, double y) { return checked(std::fmod(x, y), Infinity::Pole, x, y); }},
    {"math::remainder(float x, float y) -> float",
     +[](double x, double y) { return checked(std::remainder(x, y), Infinity::Pole, x, y); }},
    {"math::ldexp(float x, int i) -> float", scale_by_power_of_two},
    {"math::frexp(float x) -> (float, int)", fraction_and_exponent, kTotal},
    {"math::modf(float x) -> (float, float)", fraction_and_whole, kTotal},
    {"math::factorial(int n) -> int", factorial},
    {"math::comb(int n, int k) -> int", combinations},
    {"math::isqrt(int n) -> int", integer_root},
    {"math::gcd(...) -> int", greatest_common_divisor},
    {"math::lcm(...) -> int", least_common_multiple},
    {"math::hypot(...) -> float", hypotenuse},
    {"math::prod(Any iterable, *, Any start=1) -> Any", product_of},

    {"floor(float a) -> int", whole<Prim::Floor>},
    {"ceil(float a) -> int", whole<Prim::Ceil>},
    {"script::fabs(float a) -> float", quiet<Prim::Abs>, kTotal},
    {"script::gamma(float a) -> float", +[](double x) { return std::tgamma(x); }, kTotal},
    {"script::degrees(float a) -> float", +[](double x) { return x * (180 / std::numbers::pi); }, kTotal},
    {"script::radians(float a) -> float", +[](double x) { return x * kRadiansPerDegree; }, kTotal},
    {"script::isnan(float a) -> bool", +[](double x) { return std::isnan(x); }, kTotal},
    {"script::isinf(float a) -> bool", +[](double x) { return std::isinf(x); }, kTotal},
    {"script::isfinite(float a) -> bool", +[](double x) { return std::isfinite(x); }, kTotal},
    {"script::log(float a, float b) -> float", +[](double x, double base) { return std::log(x) / std::log(base); },
     kTotal},
    {"script::atan2(float a, float b) -> float", +[](double y, double x) { return std::atan2(y, x); }, kTotal},
    {"script::copysign(float a, float b) -> float", +[](double x, double y) { return std::copysign(x, y); }, kTotal},
    {"script::fmod(float a, float b) -> float", +[](double x, double y) { return std::fmod(x, y); }, kTotal},
    {"script::mathremainder(float a, float b) -> float", +[](double x, double y) { return std::remainder(x, y); },
     kTotal},
    {"script::ldexp(float x, int i) -> float", scale_by_power_of_two},
    {"script::frexp(float a) -> (float, int)", fraction_and_exponent, kTotal},
    {"script::modf(float a) -> (float, float)", fraction_and_whole, kTotal},
    {"script::factorial(int a) -> int", factorial},
    {"script::gcd(int a, int b) -> int",
     +[](const Value& a, const Value& b) -> Value { return std::gcd(magnitude(a), magnitude(b)); }},
};

#undef RL_REAL_FUNCTION

}  // namespace
}  // namespace rl
