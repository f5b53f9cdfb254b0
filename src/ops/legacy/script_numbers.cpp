// Numbers as torch.jit has them. They are C++'s: an int wraps around, and most of what Python refuses gives a NaN.
#include <charconv>
#include <cmath>
#include <complex>
#include <numbers>

#include "ops/legacy/script.h"
#include "runtime/complex_number.h"

namespace rl {
namespace {

// Arithmetic takes Values, so that a tensor of one element is never taken for its number.
using Number = const Value&;
using Complex = std::complex<double>;

uint64_t bits(Number x) { return static_cast<uint64_t>(x.as_int()); }

// A bool stays one, and an int beside a float is rounded to a float.
template <class Compare>
Value compare(Number a, Number b) {
  return a.is_float() || b.is_float() ? Compare()(a.as_float(), b.as_float()) : Compare()(a.as_int(), b.as_int());
}

void check_divisor(Number divisor) {
  if (divisor.as_float() == 0) fail_as(kZeroDivisionError, "division by zero");
}

// Both add the divisor whatever the signs. So the sum may wrap around, or lose the dividend's last digits.
Value int_remainder(Number a, Number b) {
  check_divisor(b);
  const int64_t divisor = b.as_int();
  return divisor == -1 ? 0 : static_cast<int64_t>(bits(b) + a.as_int() % divisor) % divisor;
}

Value float_remainder(Number a, Number b) {
  return std::fmod(std::fmod(a.as_float(), b.as_float()) + b.as_float(), b.as_float());
}

// To 32 bits, as PyTorch passes the operands of some operators.
double narrowed(Number x) {
  return x.is_float() ? static_cast<double>(static_cast<float>(x.as_float())) : static_cast<int32_t>(x.as_int());
}

Value divide_with_remainder(Number a, Number b) {
  check_divisor(b);
  if (!a.is_float() && !b.is_float()) return call_operator("prim::divmod", {a, b});
  if (!a.is_float() || !b.is_float()) {
    const double quotient =
        static_cast<double>(checked_int(std::floor(static_cast<float>(narrowed(a)) / static_cast<float>(narrowed(b)))));
    return Value::tuple({quotient, narrowed(a) - quotient * narrowed(b)});
  }
  double rest = std::fmod(a.as_float(), b.as_float());
  if (rest != 0 && (a.as_float() < 0) != (b.as_float() < 0)) rest += b.as_float();
  return Value::tuple({(a.as_float() - rest) / b.as_float(), rest});
}

Value real_power(Number a, Number b) {
  if (a.as_float() == 0 && b.as_float() < 0) fail_as(kZeroDivisionError, "0.0 cannot be raised to a negative power");
  return std::pow(a.as_float(), b.as_float());
}

// From 66 on, PyTorch gives an arbitrary int.
Value factorial(Number n) {
  if (n.as_int() < 0) fail_as(kValueError, "factorial() is not defined for the negative number {}", n.as_int());
  if (n.as_int() > 65) fail_as(kOverflowError, "the factorial of {} overflows: an int has 64 bits", n.as_int());
  uint64_t product = 1;
  for (uint64_t i = 2; i <= bits(n); ++i) product *= i;
  return product;
}

// Spaces may come before a numeral, but nothing after it, and it has no underscores.
std::string_view numeral_in(const Value& text) {
  const std::string_view whole = text.as_str();
  return whole.substr(std::min(whole.find_first_not_of(" \t\n\v\f\r"), whole.size()));
}

Value parse_int(const Value& text) {
  const std::string_view numeral = numeral_in(text);
  if (numeral.find_first_not_of("+-0123456789") != std::string_view::npos) {
    fail_as(kValueError, "invalid literal for int() with base 10: {}", repr(text));
  }
  return call_operator("aten::Int", {text});
}

// It may be in hexadecimal, and must be within a float's range.
Value parse_float(const Value& text) {
  std::string_view numeral = numeral_in(text);
  const bool is_negative = numeral.starts_with('-');
  if (is_negative || numeral.starts_with('+')) numeral.remove_prefix(1);
  const bool is_hex = numeral.starts_with("0x") || numeral.starts_with("0X");
  if (is_hex) numeral.remove_prefix(2);
  double value = 0;
  const auto [end, problem] = std::from_chars(numeral.begin(), numeral.end(), value,
                                              is_hex ? std::chars_format::hex : std::chars_format::general);
  if (problem != std::errc() || end != numeral.end() || numeral.starts_with('-')) {
    fail_as(kValueError, "could not convert string to float: {}", repr(text));
  }
  return is_negative ? -value : value;
}

Value range_length(Number start, Number stop, Number step) {
  if (step.as_int() == 0) fail_as(kValueError, "range() arg 3 must not be zero");
  const bool rises = step.as_int() > 0;
  if (rises ? start.as_int() >= stop.as_int() : start.as_int() <= stop.as_int()) return 0;
  const auto span = static_cast<int64_t>((rises ? bits(stop) - bits(start) : bits(start) - bits(stop)) - 1);
  return 1 + static_cast<uint64_t>(span / static_cast<int64_t>(rises ? bits(step) : -bits(step)));
}

Complex complex_in(Number x) {
  const auto* z = x.object_as<ComplexNumber>();
  return z ? Complex(z->re, z->im) : Complex(x.as_float());
}

Value boxed(Complex z) { return complex_number(z.real(), z.imag()); }

// A real operand is not made complex first, which shows in the signs of zeros and beside an infinity.
template <class Combine>
Value mixed(Number a, Number b) {
  return boxed(a.is_object() ? Combine()(complex_in(a), b.as_float()) : Combine()(a.as_float(), complex_in(b)));
}

struct Power {
  Complex operator()(const auto& base, const auto& exponent) const { return std::pow(base, exponent); }
};

// Smith's method, with no care for infinities.
Complex quotient(Complex a, Complex b) {
  if (b == 0.0) return {a.real() / std::abs(b.real()), a.imag() / std::abs(b.imag())};
  if (std::abs(b.real()) >= std::abs(b.imag())) {
    const double slope = b.imag() / b.real();
    return Complex(a.real() + a.imag() * slope, a.imag() - a.real() * slope) * (1 / (b.real() + b.imag() * slope));
  }
  const double slope = b.real() / b.imag();
  return Complex(a.real() * slope + a.imag(), a.imag() * slope - a.real()) * (1 / (b.imag() + b.real() * slope));
}

Value complex_logarithm(Number x, Number base) {
  if (!base.is_object()) return boxed(std::log(complex_in(x)) / std::log(base.as_float()));
  return boxed(quotient(x.is_object() ? std::log(complex_in(x)) : std::log(x.as_float()), std::log(complex_in(base))));
}

Value make_complex(Number re, Number im) {
  const auto part = [](Number x) { return x.is_float() ? x.as_float() : narrowed(x); };
  return complex_number(part(re), part(im));
}

bool has_part(Number z, int category) {
  return std::fpclassify(complex_in(z).real()) == category || std::fpclassify(complex_in(z).imag()) == category;
}

#define RL_COMPLEX_FUNCTION(name) \
  {"script10::" #name "(complex a) -> complex", +[](Number z) { return boxed(std::name(complex_in(z))); }}

const Operators operators{
    {"script10::add(int a, int b) -> int", +[](Number a, Number b) -> Value { return bits(a) + bits(b); }, kTotal},
    {"script10::sub(int a, int b) -> int", +[](Number a, Number b) -> Value { return bits(a) - bits(b); }, kTotal},
    {"script10::mul(int a, int b) -> int", +[](Number a, Number b) -> Value { return bits(a) * bits(b); }, kTotal},
    {"script10::neg(int a) -> int", +[](Number a) -> Value { return -bits(a); }, kTotal},
    {"script10::abs(int a) -> int", +[](Number a) -> Value { return a.as_int() < 0 ? -bits(a) : bits(a); }, kTotal},
    {"script10::__lshift__(int a, int b) -> int", +[](Number a, Number b) -> Value { return bits(a) << bits(b) % 64; },
     kTotal},
    {"script10::__rshift__(int a, int b) -> int",
     +[](Number a, Number b) -> Value { return a.as_int() >> bits(b) % 64; }, kTotal},
    {"script10::remainder(int a, int b) -> int", int_remainder},
    {"script10::remainder(float a, float b) -> float", float_remainder, kTotal},
    {"script10::divmod(float a, float b) -> tuple", divide_with_remainder},
    {"script10::pow(float a, float b) -> float", real_power},
    {"script10::floor(int a) -> int", +[](Number x) -> Value { return checked_int(x.as_float()); }},
    {"script10::factorial(int a) -> int", factorial},
    {"script10::ldexp(float x, int i) -> float",
     +[](Number x, Number i) -> Value { return std::ldexp(x.as_float(), static_cast<int32_t>(i.as_int())); }, kTotal},
    {"script10::__range_length(int lo, int hi, int step) -> int", range_length},
    {"script10::__derive_index(int index, int start, int step) -> int",
     +[](Number index, Number start, Number step) -> Value { return bits(start) + bits(index) * bits(step); }, kTotal},

    {"script10::lt(Scalar a, Scalar b) -> bool", compare<std::less<>>, kTotal},
    {"script10::le(Scalar a, Scalar b) -> bool", compare<std::less_equal<>>, kTotal},
    {"script10::gt(Scalar a, Scalar b) -> bool", compare<std::greater<>>, kTotal},
    {"script10::ge(Scalar a, Scalar b) -> bool", compare<std::greater_equal<>>, kTotal},
    {"script10::eq(Scalar a, Scalar b) -> bool", compare<std::equal_to<>>, kTotal},
    {"script10::ne(Scalar a, Scalar b) -> bool", compare<std::not_equal_to<>>, kTotal},

    {"script10::Int(str a) -> int", parse_int},
    {"script10::Float(str a) -> float", parse_float},
    {"script10::Complex(float x, float y) -> complex", make_complex},

    {"script10::add(complex a, float b) -> complex", mixed<std::plus<>>},
    {"script10::add(float a, complex b) -> complex", mixed<std::plus<>>},
    {"script10::sub(complex a, float b) -> complex", mixed<std::minus<>>},
    {"script10::sub(float a, complex b) -> complex", mixed<std::minus<>>},
    {"script10::mul(complex a, float b) -> complex", mixed<std::multiplies<>>},
    {"script10::mul(float a, complex b) -> complex", mixed<std::multiplies<>>},
    {"script10::pow(complex a, float b) -> complex", mixed<Power>},
    {"script10::pow(float a, complex b) -> complex", mixed<Power>},
    {"script10::pow(complex a, complex b) -> complex",
     +[](Number a, Number b) { return boxed(std::pow(complex_in(a), complex_in(b))); }},
    {"script10::div(complex a, complex b) -> complex",
     +[](Number a, Number b) { return boxed(quotient(complex_in(a), complex_in(b))); }},

    RL_COMPLEX_FUNCTION(sqrt),
    RL_COMPLEX_FUNCTION(exp),
    RL_COMPLEX_FUNCTION(log),
    RL_COMPLEX_FUNCTION(log10),
    RL_COMPLEX_FUNCTION(sin),
    RL_COMPLEX_FUNCTION(cos),
    RL_COMPLEX_FUNCTION(tan),
    RL_COMPLEX_FUNCTION(asin),
    RL_COMPLEX_FUNCTION(acos),
    RL_COMPLEX_FUNCTION(atan),
    RL_COMPLEX_FUNCTION(sinh),
    RL_COMPLEX_FUNCTION(cosh),
    RL_COMPLEX_FUNCTION(tanh),
    RL_COMPLEX_FUNCTION(asinh),
    RL_COMPLEX_FUNCTION(acosh),
    RL_COMPLEX_FUNCTION(atanh),
    {"script10::log(complex a, complex b) -> complex", complex_logarithm},
    {"script10::log(complex a, float b) -> complex", complex_logarithm},
    {"script10::log(float a, complex b) -> complex", complex_logarithm},
    {"script10::angle(complex a) -> float", +[](Number z) -> Value { return std::arg(complex_in(z)); }},
    {"script10::angle(float a) -> float",
     +[](Number x) -> Value { return std::signbit(x.as_float()) ? std::numbers::pi : 0; }},
    {"script10::polar(float a, float b) -> complex",
     +[](Number length, Number angle) {
       return boxed(length.as_float() * Complex(std::cos(angle.as_float()), std::sin(angle.as_float())));
     }},
    {"script10::isnan(complex a) -> bool", +[](Number z) { return has_part(z, FP_NAN); }},
    {"script10::isinf(complex a) -> bool", +[](Number z) { return has_part(z, FP_INFINITE); }},
    {"script10::isfinite(complex a) -> bool",
     +[](Number z) { return !has_part(z, FP_NAN) && !has_part(z, FP_INFINITE); }},
};

#undef RL_COMPLEX_FUNCTION

}  // namespace
}  // namespace rl
