// Python's operators and conversions on bools, ints and floats.
#include <bit>
#include <cctype>
#include <charconv>
#include <cmath>

#include "base/int_overflow.h"
#include "ops/python/python.h"
#include "runtime/complex_number.h"
#include "runtime/number_limits.h"

namespace rl {
namespace {

// Arithmetic takes Values, so that a tensor of one element is never taken for its number.
using Number = const Value&;

// Exact, though an int may have more digits than a float.
std::partial_ordering compare(Number a, Number b) {
  if (!a.is_float() && !b.is_float()) return a.as_int() <=> b.as_int();
  if (a.as_float() != b.as_float() || (a.is_float() && b.is_float())) return a.as_float() <=> b.as_float();
  const auto whole = [](Number x) { return x.is_float() ? static_cast<__int128>(x.as_float()) : x.as_int(); };
  return whole(a) <=> whole(b);
}

uint64_t magnitude_of(int64_t x) { return x < 0 ? 0 - static_cast<uint64_t>(x) : x; }

// Rounds once, where converting both ints first would round three times.
double divide_ints(int64_t a, int64_t b) {
  const uint64_t top = magnitude_of(a);
  const uint64_t bottom = magnitude_of(b);
  if (top == 0 || std::max(top, bottom) <= kLargestExactInt) return static_cast<double>(a) / static_cast<double>(b);
  const int shift = 128 - static_cast<int>(std::bit_width(top));
  const unsigned __int128 scaled = static_cast<unsigned __int128>(top) << shift;
  // The last bit tells the rounding whether anything was left over.
  const auto quotient = static_cast<double>((scaled / bottom) | static_cast<unsigned>(scaled % bottom != 0));
  return std::ldexp((a < 0) == (b < 0) ? quotient : -quotient, -shift);
}

void check_divisor(Number divisor) {
  if (divisor.as_float() == 0) fail_as(kZeroDivisionError, "division by zero");
}

Value divide(Number a, Number b) {
  check_divisor(b);
  return a.is_float() || b.is_float() ? a.as_float() / b.as_float() : divide_ints(a.as_int(), b.as_int());
}

Value int_remainder(Number a, Number b) {
  check_divisor(b);
  const int64_t divisor = b.as_int();
  const int64_t rest = divisor == -1 ? 0 : a.as_int() % divisor;
  return rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest;
}

Value int_floor_divide(Number a, Number b) {
  check_divisor(b);
  const int64_t dividend = a.as_int();
  const int64_t divisor = b.as_int();
  if (divisor == -1) return checked_subtract(0, dividend);
  return dividend / divisor - (dividend % divisor != 0 && (dividend < 0) != (divisor < 0));
}

Value float_remainder(Number a, Number b) {
  check_divisor(b);
  const double divisor = b.as_float();
  const double rest = std::fmod(a.as_float(), divisor);
  if (rest == 0) return std::copysign(0.0, divisor);
  return (rest < 0) != (divisor < 0) ? rest + divisor : rest;
}

// floor(a / b) would be wrong where the quotient rounds up to a whole number, as 1 / 0.1 does.
Value float_floor_divide(Number a, Number b) {
  check_divisor(b);
  const double dividend = a.as_float();
  const double divisor = b.as_float();
  const double rest = std::fmod(dividend, divisor);
  const double quotient = (dividend - rest) / divisor - (rest != 0 && (rest < 0) != (divisor < 0));
  if (quotient == 0) return std::copysign(0.0, dividend / divisor);
  return std::floor(quotient) + (quotient - std::floor(quotient) > 0.5);
}

Value float_power(Number a, Number b) {
  const double base = a.as_float();
  const double exponent = b.as_float();
  const double result = std::pow(base, exponent);
  if (std::isfinite(result) || !std::isfinite(base) || !std::isfinite(exponent)) return result;
  if (base == 0) fail_as(kZeroDivisionError, "0.0 cannot be raised to a negative power");
  if (std::isnan(result)) fail_as(kUnsupported, "{} ** {} is a complex number, which is not supported", base, exponent);
  fail_as(kOverflowError, "{} ** {} is too large for a float", base, exponent);
}

Value int_power(Number a, Number b) {
  if (b.as_int() < 0) return float_power(a, b);
  int64_t result = 1;
  int64_t square = a.as_int();
  for (int64_t rest = b.as_int(); rest > 0; rest >>= 1) {
    if (((rest & 1) && __builtin_mul_overflow(result, square, &result)) ||
        (rest > 1 && __builtin_mul_overflow(square, square, &square))) {
      fail_int_overflow("{} ** {}", a.as_int(), b.as_int());
    }
  }
  return result;
}

int64_t shift_count(Number count) {
  if (count.as_int() < 0) fail_as(kValueError, "negative shift count {}", count.as_int());
  return std::min<int64_t>(count.as_int(), kLargestShift);
}

Value shift_left(Number a, Number b) {
  const int64_t value = a.as_int();
  const int64_t count = shift_count(b);
  if ((value << count) >> count != value || (value != 0 && b.as_int() > count)) {
    fail_int_overflow("{} << {}", value, b.as_int());
  }
  return value << count;
}

Value int_abs(Number x) { return x.as_int() < 0 ? checked_subtract(0, x.as_int()) : x.as_int(); }

Value float_abs(Number x) { return std::abs(x.as_float()); }

// An object's own answer need not be a bool, as that of an array is not.
template <bool wanted>
Value equality(const Value& a, const Value& b) {
  if (!a.is_object() && !b.is_object()) return equal(a, b) == wanted;
  for (const auto& [left, right] : {std::pair{&a, &b}, std::pair{&b, &a}}) {
    if (left->is_tensor() && is_complex_number(*right)) return equal(a, b) == wanted;
    if (std::optional<Value> answer = call_special(wanted ? "__eq__" : "__ne__", {*left, *right})) return *answer;
    const std::optional<Value> opposite = wanted ? std::nullopt : call_special("__eq__", {*left, *right});
    if (opposite) return !truth(*opposite);
  }
  return a.is(b) == wanted;
}

// A numeral in lower case, without the spaces around it, its sign, or the underscores between its digits.
struct Numeral {
  explicit Numeral(std::string_view text) {
    constexpr std::string_view kSpaces = " \t\n\r\f\v";
    text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
    text = text.substr(0, text.find_last_not_of(kSpaces) + 1);
    negative = text.starts_with('-');
    if (negative || text.starts_with('+')) text.remove_prefix(1);
    const auto is_digit = [&](size_t i) {
      return i < text.size() && std::isalnum(static_cast<unsigned char>(text[i]));
    };
    for (size_t i = 0; i < text.size(); ++i) {
      if (text[i] == '_' && is_digit(i - 1) && is_digit(i + 1)) continue;
      digits += static_cast<char>(std::tolower(static_cast<unsigned char>(text[i])));
    }
  }

  std::string digits;
  bool negative;
};

Value parse_int(const Value& text, const Value& given_base) {
  int64_t base = as_index(given_base);
  if (base != 0 && (base < 2 || base > 36)) fail_as(kValueError, "int() base must be 0, or 2 to 36, not {}", base);
  const Numeral numeral(text.as_str());
  std::string_view digits = numeral.digits;
  const int64_t marked = digits.starts_with("0x")   ? 16
                         : digits.starts_with("0o") ? 8
                         : digits.starts_with("0b") ? 2
                                                    : 10;
  if (base == 0) base = marked;
  if (base == marked && base != 10) digits.remove_prefix(2);
  uint64_t magnitude = 0;
  const auto [end, problem] = std::from_chars(digits.begin(), digits.end(), magnitude, static_cast<int>(base));
  if (digits.empty() || end != digits.end()) {
    fail_as(kValueError, "invalid literal for int() with base {}: {}", base, repr(text));
  }
  if (problem != std::errc() || magnitude > uint64_t{INT64_MAX} + numeral.negative) {
    fail_int_overflow("{}", text.as_str());
  }
  return static_cast<int64_t>(numeral.negative ? -magnitude : magnitude);
}

Value parse_float(const Value& text) {
  const Numeral numeral(text.as_str());
  const std::string_view digits = numeral.digits;
  double ignored = 0;
  if (digits.empty() || digits.starts_with('-') || digits.ends_with(')') ||
      std::from_chars(digits.begin(), digits.end(), ignored).ptr != digits.end()) {
    fail_as(kValueError, "could not convert string to float: {}", repr(text));
  }
  return numeral.negative ? -parse_real(numeral.digits) : parse_real(numeral.digits);
}

Value range_length(int64_t start, int64_t stop, int64_t step) {
  return length_of(Value::range(start, stop, step).as_range());
}

Value derive_index(int64_t index, int64_t start, int64_t step) {
  return checked_add(start, checked_multiply(index, step));
}

const Operators operators{
    {"add(int a, int b) -> int", +[](Number a, Number b) -> Value { return checked_add(a.as_int(), b.as_int()); }},
    {"add(float a, float b) -> float", +[](Number a, Number b) -> Value { return a.as_float() + b.as_float(); },
     kTotal},
    {"sub(int a, int b) -> int", +[](Number a, Number b) -> Value { return checked_subtract(a.as_int(), b.as_int()); }},
    {"sub(float a, float b) -> float", +[](Number a, Number b) -> Value { return a.as_float() - b.as_float(); },
     kTotal},
    {"mul(int a, int b) -> int", +[](Number a, Number b) -> Value { return checked_multiply(a.as_int(), b.as_int()); }},
    {"mul(float a, float b) -> float", +[](Number a, Number b) -> Value { return a.as_float() * b.as_float(); },
     kTotal},
    {"div(float a, float b) -> float", divide},
    {"floordiv(int a, int b) -> int", int_floor_divide},
    {"floordiv(float a, float b) -> float", float_floor_divide},
    {"remainder(int a, int b) -> int", int_remainder},
    {"remainder(float a, float b) -> float", float_remainder},
    {"pow(int a, int b) -> Scalar", int_power},
    {"pow(float a, float b) -> float", float_power},
    {"neg(int a) -> int", +[](Number a) -> Value { return checked_subtract(0, a.as_int()); }},
    {"neg(float a) -> float", +[](Number a) -> Value { return -a.as_float(); }, kTotal},
    {"positive(int a) -> int", +[](Number a) -> Value { return a.as_int(); }, kTotal},
    {"positive(float a) -> float", +[](Number a) -> Value { return a.as_float(); }, kTotal},
    {"abs(int a) -> int", int_abs},
    {"abs(float a) -> float", float_abs, kTotal},
    {"prim::abs(int x) -> int", int_abs},
    {"prim::abs(float x) -> float", float_abs, kTotal},

    {"script::div(float a, float b) -> float", +[](Number a, Number b) -> Value { return a.as_float() / b.as_float(); },
     kTotal},
    {"script::floordiv(int a, int b) -> int", int_floor_divide},
    {"script::floordiv(float a, float b) -> float",
     +[](Number a, Number b) -> Value { return std::floor(a.as_float() / b.as_float()); }, kTotal},
    {"script::pow(float a, float b) -> float",
     +[](Number a, Number b) -> Value { return std::pow(a.as_float(), b.as_float()); }, kTotal},
    {"script::round(float a) -> float", +[](Number a) -> Value { return std::nearbyint(a.as_float()); }, kTotal},

    {"__and__(bool a, bool b) -> bool", +[](Number a, Number b) -> Value { return a.as_bool() && b.as_bool(); },
     kTotal},
    {"__and__(int a, int b) -> int", +[](Number a, Number b) -> Value { return a.as_int() & b.as_int(); }, kTotal},
    {"__or__(bool a, bool b) -> bool", +[](Number a, Number b) -> Value { return a.as_bool() || b.as_bool(); }, kTotal},
    {"__or__(int a, int b) -> int", +[](Number a, Number b) -> Value { return a.as_int() | b.as_int(); }, kTotal},
    {"__xor__(bool a, bool b) -> bool", +[](Number a, Number b) -> Value { return a.as_bool() != b.as_bool(); },
     kTotal},
    {"__xor__(int a, int b) -> int", +[](Number a, Number b) -> Value { return a.as_int() ^ b.as_int(); }, kTotal},
    {"__lshift__(int a, int b) -> int", shift_left},
    {"__rshift__(int a, int b) -> int", +[](Number a, Number b) -> Value { return a.as_int() >> shift_count(b); }},
    {"__invert__(int a) -> int", +[](Number a) -> Value { return ~a.as_int(); }, kTotal},

    {"lt(Scalar a, Scalar b) -> bool", +[](Number a, Number b) -> Value { return compare(a, b) < 0; }, kTotal},
    {"le(Scalar a, Scalar b) -> bool", +[](Number a, Number b) -> Value { return compare(a, b) <= 0; }, kTotal},
    {"gt(Scalar a, Scalar b) -> bool", +[](Number a, Number b) -> Value { return compare(a, b) > 0; }, kTotal},
    {"ge(Scalar a, Scalar b) -> bool", +[](Number a, Number b) -> Value { return compare(a, b) >= 0; }, kTotal},
    {"eq(Scalar a, Scalar b) -> bool", +[](Number a, Number b) -> Value { return compare(a, b) == 0; }, kTotal},
    {"ne(Scalar a, Scalar b) -> bool", +[](Number a, Number b) -> Value { return compare(a, b) != 0; }, kTotal},
    {"eq(Any a, Any b) -> bool", equality<true>},
    {"ne(Any a, Any b) -> bool", equality<false>},
    {"__is__(Any a, Any b) -> bool", +[](const Value& a, const Value& b) -> Value { return identical(a, b); }, kTotal},
    {"__isnot__(Any a, Any b) -> bool", +[](const Value& a, const Value& b) -> Value { return !identical(a, b); },
     kTotal},
    {"__not__(Scalar a) -> bool", +[](const Value& a) -> Value { return !truth(a); }, kTotal},
    {"__not__(Any a) -> bool", +[](const Value& a) -> Value { return !truth(a); }},

    {"Bool(Scalar a=False) -> bool", +[](const Value& a) -> Value { return truth(a); }, kTotal},
    {"Bool(Any a) -> bool", +[](const Value& a) -> Value { return truth(a); }},
    {"Int(int a=0) -> int", +[](Number a) -> Value { return a.as_int(); }, kTotal},
    {"Int(float a) -> int", +[](Number a) -> Value { return checked_int(a.as_float()); }},
    {"Int(str a, int base=10) -> int", parse_int},
    {"Float(float a=0) -> float", +[](Number a) -> Value { return a.as_float(); }, kTotal},
    {"Float(str a) -> float", parse_float},

    {"method::is_integer(float self) -> bool", +[](Number x) -> Value { return std::fmod(x.as_float(), 1) == 0; }},
    {"method::bit_length(int self) -> int",
     +[](Number x) -> Value { return std::bit_width(magnitude_of(x.as_int())); }},

    {"__range_length(int lo, int hi, int step) -> int", range_length},
    {"__derive_index(int index, int start, int step) -> int", derive_index},
};

}  // namespace
}  // namespace rl
