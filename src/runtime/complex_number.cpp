#include "runtime/complex_number.h"

#include <complex>

#include "runtime/operator.h"
#include "runtime/protocol.h"

namespace rl {
namespace {

using Number = std::complex<double>;

constexpr std::string_view kZeroDivision = "ZeroDivisionError";

Value boxed(Number z) { return complex_number(z.real(), z.imag()); }

std::optional<Number> number_in(const Value& value) {
  if (const auto* z = value.object_as<ComplexNumber>()) return Number(z->re, z->im);
  return value.is_number() ? std::optional<Number>(value.as_float()) : std::nullopt;
}

Number quotient(Number a, Number b) {
  if (b == 0.0) fail_as(kZeroDivision, "complex division by zero");
  return a / b;
}

// Small whole exponents are multiplied out, so that 1j ** 2 is exactly -1.
Number power(Number base, Number exponent) {
  constexpr double kSmall = 100;
  const double count = std::abs(exponent.real());
  if (exponent.imag() == 0 && count <= kSmall && count == std::trunc(count)) {
    Number product = 1;
    for (auto left = static_cast<int>(count); left > 0; left /= 2, base *= base) {
      if (left % 2 == 1) product *= base;
    }
    return exponent.real() < 0 ? quotient(1, product) : product;
  }
  if (base != 0.0) return std::pow(base, exponent);
  if (exponent.imag() != 0 || exponent.real() < 0) fail_as(kZeroDivision, "0.0 to a negative or complex power");
  return 0;
}

Value hash(Number z, Number /*other*/) { return static_cast<int64_t>(hash_of(z.real()) + 1000003 * hash_of(z.imag())); }

struct Method {
  std::string_view name;
  size_t arity;
  Value (*function)(Number self, Number other);
};

constexpr Method kMethods[] = {
    {"__add__", 2, [](Number a, Number b) { return boxed(a + b); }},
    {"__radd__", 2, [](Number a, Number b) { return boxed(b + a); }},
    {"__sub__", 2, [](Number a, Number b) { return boxed(a - b); }},
    {"__rsub__", 2, [](Number a, Number b) { return boxed(b - a); }},
    {"__mul__", 2, [](Number a, Number b) { return boxed(a * b); }},
    {"__rmul__", 2, [](Number a, Number b) { return boxed(b * a); }},
    {"__truediv__", 2, [](Number a, Number b) { return boxed(quotient(a, b)); }},
    {"__rtruediv__", 2, [](Number a, Number b) { return boxed(quotient(b, a)); }},
    {"__pow__", 2, [](Number a, Number b) { return boxed(power(a, b)); }},
    {"__rpow__", 2, [](Number a, Number b) { return boxed(power(b, a)); }},
    {"__eq__", 2, [](Number a, Number b) { return Value(a == b); }},
    {"__neg__", 1, [](Number a, Number /*other*/) { return boxed(-a); }},
    {"__pos__", 1, [](Number a, Number /*other*/) { return boxed(a); }},
    {"__abs__", 1, [](Number a, Number /*other*/) { return Value(std::abs(a)); }},
    {"__bool__", 1, [](Number a, Number /*other*/) { return Value(a != 0.0); }},
    {"__hash__", 1, hash},
    {"conjugate", 1, [](Number a, Number /*other*/) { return boxed(std::conj(a)); }},
};

struct NotImplemented final : Object {
  std::string type_name() const override { return "NotImplementedType"; }
};

class MethodCallable final : public Callable {
 public:
  explicit MethodCallable(const Method& method) : method_(method) {}

  std::string name() const override { return std::string(method_.name); }
  Value call(Arguments arguments) override {
    if (arguments.values.size() != method_.arity || !arguments.keywords.empty()) {
      fail_as(kTypeError, "complex.{} takes {} arguments", method_.name, method_.arity - 1);
    }
    const std::optional<Number> self = number_in(arguments.values.front());
    const std::optional<Number> other = number_in(arguments.values.back());
    return self && other ? method_.function(*self, *other) : make_ref<NotImplemented>();
  }

 private:
  const Method& method_;
};

std::string part_text(double part) {
  const std::string text = float_repr(part);
  return text.ends_with(".0") ? text.substr(0, text.size() - 2) : text;
}

}  // namespace

std::string ComplexNumber::repr() const {
  std::string second = part_text(im) + "j";
  if (re == 0 && !std::signbit(re)) return second;
  return "(" + part_text(re) + (second.starts_with('-') ? "" : "+") + second + ")";
}

std::optional<Value> ComplexNumber::find_attribute(Symbol name) {
  return name == "real" || name == "imag" ? std::optional<Value>(name == "real" ? re : im) : std::nullopt;
}

Ref<Callable> ComplexNumber::find_method(Symbol name) {
  const Method* method = std::ranges::find(kMethods, name.text(), &Method::name);
  return method == std::end(kMethods) ? Ref<Callable>() : make_ref<MethodCallable>(*method);
}

Value ComplexNumber::type() { return find_operator("aten::Complex").as_callable(); }

}  // namespace rl
