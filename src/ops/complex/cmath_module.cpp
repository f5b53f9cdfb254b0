// Python's cmath module. It raises where a finite number has no finite result, or a number has none at all.
#include <cmath>
#include <complex>

#include "ops/python/python.h"
#include "runtime/complex_number.h"

namespace rl {
namespace {

using Number = std::complex<double>;

Number number_in(const Value& value) {
  if (const auto* z = value.object_as<ComplexNumber>()) return {z->re, z->im};
  if (value.is_complex_tensor()) return number_in(call_operator("aten::item", {value}));
  if (!value.is_number() && !value.is_tensor()) fail_as(kTypeError, "must be real number, not {}", type_name(value));
  return unbox(value, As<double>());
}

bool is_nan(Number z) { return std::isnan(z.real()) || std::isnan(z.imag()); }
bool is_infinite(Number z) { return std::isinf(z.real()) || std::isinf(z.imag()); }
bool is_finite(Number z) { return std::isfinite(z.real()) && std::isfinite(z.imag()); }

// `error` is for an infinite result: an overflow, or a pole.
Number checked(Number result, Number z, std::string_view error) {
  if (is_finite(z) && is_infinite(result)) fail_as(error, "math {} error", error == kValueError ? "domain" : "range");
  if (is_nan(result) && !is_nan(z)) fail_as(kValueError, "math domain error");
  return result;
}

Value boxed(Number z) { return complex_number(z.real(), z.imag()); }

Number logarithm(const Value& x) { return checked(std::log(number_in(x)), number_in(x), kValueError); }

Value logarithm_to_base(const Value& x, const Value& base) {
  const Number numerator = logarithm(x);
  const Number denominator = logarithm(base);
  if (denominator == 0.0) fail_as(kValueError, "math domain error");
  return boxed(numerator / denominator);
}

Value to_polar(const Value& x) {
  const Number z = number_in(x);
  return Value::tuple({checked(std::abs(z), z, kOverflowError).real(), std::arg(z)});
}

// A factor of 0 gives 0 whatever the other one is.
Value from_polar(double length, double angle) {
  if (std::isinf(angle) && length != 0 && !std::isnan(length)) fail_as(kValueError, "math domain error");
  if (length == 0 && !std::isfinite(angle)) return boxed(0);
  if (std::isinf(length) && std::isnan(angle)) return complex_number(std::abs(length), angle);
  const double sign = std::isnan(length) ? 1 : std::copysign(1, length);
  return complex_number(length * std::cos(angle), angle == 0 ? angle * sign : length * std::sin(angle));
}

bool is_close(const Value& first, const Value& second, double relative, double absolute) {
  if (relative < 0 || absolute < 0) fail_as(kValueError, "tolerances must be non-negative");
  const Number a = number_in(first);
  const Number b = number_in(second);
  if (a == b || is_infinite(a) || is_infinite(b)) return a == b;
  return std::abs(a - b) <= std::max(relative * std::max(std::abs(a), std::abs(b)), absolute);
}

#define RL_FUNCTION(name, error)         \
  {"cmath::" #name "(Any z) -> complex", \
   +[](const Value& x) { return boxed(checked(std::name(number_in(x)), number_in(x), error)); }}

const Operators operators{
    RL_FUNCTION(sqrt, kValueError),
    RL_FUNCTION(exp, kOverflowError),
    RL_FUNCTION(log, kValueError),
    RL_FUNCTION(log10, kValueError),
    RL_FUNCTION(sin, kOverflowError),
    RL_FUNCTION(cos, kOverflowError),
    RL_FUNCTION(tan, kOverflowError),
    RL_FUNCTION(asin, kValueError),
    RL_FUNCTION(acos, kValueError),
    RL_FUNCTION(atan, kValueError),
    RL_FUNCTION(sinh, kOverflowError),
    RL_FUNCTION(cosh, kOverflowError),
    RL_FUNCTION(tanh, kOverflowError),
    RL_FUNCTION(asinh, kValueError),
    RL_FUNCTION(acosh, kValueError),
    RL_FUNCTION(atanh, kValueError),
    {"cmath::log(Any z, Any base) -> complex", logarithm_to_base},
    {"cmath::phase(Any z) -> float", +[](const Value& x) { return std::arg(number_in(x)); }},
    {"cmath::polar(Any z) -> (float, float)", to_polar},
    {"cmath::rect(float r, float phi) -> complex", from_polar},
    {"cmath::isnan(Any z) -> bool", +[](const Value& x) { return is_nan(number_in(x)); }},
    {"cmath::isinf(Any z) -> bool", +[](const Value& x) { return is_infinite(number_in(x)); }},
    {"cmath::isfinite(Any z) -> bool", +[](const Value& x) { return is_finite(number_in(x)); }},
    {"cmath::isclose(Any a, Any b, *, float rel_tol=1e-9, float abs_tol=0) -> bool", is_close},
};

#undef RL_FUNCTION

}  // namespace
}  // namespace rl
