// Values as TorchScript writes them: 2.0 is "2.", and the strings in a container have no quotes.
#include <cmath>

#include "ops/python/python.h"
#include "runtime/complex_number.h"

namespace rl {
namespace {

std::string text_of(double real) {
  if (real == std::trunc(real) && real >= -0x1p63 && real < 0x1p63) return format("{}.", static_cast<int64_t>(real));
  return format("{:.17g}", real);
}

std::string text_of(const Value& value) {
  if (value.is_float()) return text_of(value.as_float());
  if (const auto* z = value.object_as<ComplexNumber>()) {
    return format("{}{}{}j", text_of(z->re), z->im >= 0 ? '+' : '-', text_of(std::abs(z->im)));
  }
  if (value.kind() == Value::Kind::DType) return std::to_string(static_cast<int>(value.as_any_dtype()));
  if (!value.is_sequence() && !value.is_dict()) return str(value);
  const RecursionGuard guard;
  std::vector<std::string> parts;
  for (const Value& item : collect(value)) {
    parts.push_back(text_of(item));
    if (value.is_dict()) parts.back() += ": " + text_of(call_operator("aten::__getitem__", {value, item}));
  }
  const std::string items = join(parts);
  if (value.is_dict()) return "{" + items + "}";
  return value.is_list() ? "[" + items + "]" : "(" + items + (parts.size() == 1 ? ",)" : ")");
}

// It knows only "{}".
Value fill_braces(const std::string& pattern, Rest arguments) {
  std::string text;
  size_t done = 0;
  for (size_t used = 0, at = 0; (at = pattern.find("{}", done)) != std::string::npos; done = at + 2) {
    if (used == arguments.size()) fail("too few arguments for format string {}", repr(pattern));
    text.append(pattern, done, at - done) += text_of(arguments[used++]);
  }
  return text.append(pattern, done);
}

// A float is cut to 32 bits first, whether it is written as an int or as a float.
std::string percent_field(char type, const Value& value) {
  const bool is_number = value.is_int() || value.is_float();
  if (type == 's') return text_of(value);
  if ((type == 'd' || type == 'i') && is_number) {
    if (value.is_int()) return text_of(value);
    return std::to_string(std::abs(value.as_float()) < 0x1p31 ? static_cast<int32_t>(value.as_float()) : INT32_MIN);
  }
  if (std::string_view("eEfF").find(type) != std::string_view::npos && is_number) {
    const double real = value.is_int() ? value.as_float() : static_cast<float>(value.as_float());
    return type == 'e' ? format("{:e}", real) : type == 'E' ? format("{:E}", real) : format("{:f}", real);
  }
  if (type == 'c' && value.is_int()) return {static_cast<char>(value.as_int())};
  if (type == 'c' && value.is_str() && value.as_str().size() == 1) return value.as_str();
  fail_as(kTypeError, "TorchScript cannot format a '{}' with %{}", type_name(value), type);
}

// It knows no flags, widths or precisions.
Value fill_percents(const std::string& pattern, Rest given) {
  const std::span<const Value> arguments =
      given.size() == 1 && given[0].is_tuple() ? given[0].items() : std::span<const Value>(given);
  std::string text;
  size_t used = 0;
  for (size_t at = 0; at < pattern.size(); ++at) {
    if (pattern[at] == '%' && at + 1 == pattern.size()) fail_as(kValueError, "incomplete format {}", repr(pattern));
    const bool is_directive = pattern[at] == '%';
    at += is_directive;
    if (!is_directive || pattern[at] == '%') {
      text += pattern[at];
    } else if (used == arguments.size()) {
      fail_as(kTypeError, "not enough arguments for format string {}", repr(pattern));
    } else {
      text += percent_field(pattern[at], arguments[used++]);
    }
  }
  if (used < arguments.size()) fail_as(kTypeError, "too many arguments for format string {}", repr(pattern));
  return text;
}

void print(Rest values) {
  std::vector<Value> texts;
  for (const Value& value : values) texts.emplace_back(text_of(value));
  call_operator("prim::print", std::move(texts));
}

const PythonOperators operators{
    {"script::str(Any object) -> str", +[](const Value& value) -> Value { return text_of(value); }},
    {"script::format(str self, ...) -> str", fill_braces},
    {"script::percentFormat(str self, ...) -> str", fill_percents},
    {"script10::print(...) -> NoneType", print, kImpure},
};

}  // namespace
}  // namespace rl
