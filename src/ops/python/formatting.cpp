// Values as text: format specifications, f-strings, str.format and `%`.
#include <charconv>
#include <cmath>

#include "base/utf8.h"
#include "ops/python/python.h"
#include "runtime/complex.h"
#include "runtime/complex_number.h"

namespace rl {
namespace {

constexpr int64_t kLargestSetting = 1 << 24;

class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest(text) {}

  // The next character, if it is one of these, or else 0.
  char take(std::string_view options) {
    return !rest.empty() && options.find(rest[0]) != std::string_view::npos ? advance(1)[0] : '\0';
  }
  std::string_view advance(size_t count) {
    const std::string_view taken = rest.substr(0, count);
    rest.remove_prefix(taken.size());
    return taken;
  }
  std::string_view until(std::string_view stops) { return advance(rest.find_first_of(stops)); }
  std::optional<int64_t> number() {
    std::optional<int64_t> value;
    while (const char digit = take("0123456789")) {
      value = value.value_or(0) * 10 + (digit - '0');
      if (*value > kLargestSetting) fail_as(kValueError, "too many decimal digits in format string");
    }
    return value;
  }

  std::string_view rest;
};

// [[fill]align][sign][z][#][0][width][grouping][.precision][type]
struct Specification {
  std::string fill = " ";
  char align = 0;
  char sign = 0;
  bool no_negative_zero = false;
  bool alternate = false;
  int64_t width = 0;
  char grouping = 0;
  std::optional<int64_t> precision;
  char type = 0;
  size_t least_digits = 0;  // only `%` can ask for these
};

Specification parse_specification(const std::string& text, bool numeric) {
  Specification spec;
  Scanner scanner(text);
  const std::u32string points = code_points(text);
  const bool has_fill = points.size() > 1 && std::u32string_view(U"<>^=").find(points[1]) != std::string_view::npos;
  if (has_fill) spec.fill = scanner.advance(first_character(text).bytes.size());
  spec.align = scanner.take("<>^=");
  spec.sign = scanner.take("+- ");
  spec.no_negative_zero = scanner.take("z");
  spec.alternate = scanner.take("#");
  if (!has_fill && scanner.take("0")) {
    spec.fill = "0";
    if (numeric && !spec.align) spec.align = '=';
  }
  spec.width = scanner.number().value_or(0);
  spec.grouping = scanner.take(",_");
  const bool lacks_precision = scanner.take(".") && !(spec.precision = scanner.number());
  if (lacks_precision || scanner.rest.size() > 1) fail_as(kValueError, "invalid format specifier '{}'", text);
  if (!scanner.rest.empty()) spec.type = scanner.rest[0];
  return spec;
}

bool is_one_of(char letter, std::string_view options) { return options.find(letter) != std::string_view::npos; }

std::string aligned(const Specification& spec, char usual, const std::string& prefix, const std::string& body) {
  const int64_t room = spec.width - static_cast<int64_t>(count_code_points(prefix + body));
  const char align = spec.align ? spec.align : usual;
  const auto fill = [&](int64_t count) {
    std::string filling;
    for (int64_t i = 0; i < count; ++i) filling += spec.fill;
    return filling;
  };
  if (align == '=') return prefix + fill(room) + body;
  const int64_t before = align == '<' ? 0 : align == '>' ? room : room / 2;
  return fill(before) + prefix + body + fill(room - before);
}

// `whole` holds the digits that may be grouped, and `tail` what follows them.
std::string lay_out_number(const Specification& spec, bool negative, std::string prefix, std::string whole,
                           const std::string& tail) {
  if (negative || spec.sign == '+' || spec.sign == ' ') prefix.insert(0, 1, negative ? '-' : spec.sign);
  if (spec.grouping && !whole.empty()) {
    // Zeros that fill the width are grouped too.
    const bool zeros = spec.align == '=' && spec.fill == "0";
    const int64_t least = zeros ? spec.width - std::ssize(prefix) - std::ssize(tail) : 0;
    const size_t group = is_one_of(spec.type, "boxX") ? 4 : 3;
    std::string grouped;
    for (size_t i = 0; i < whole.size() || std::ssize(grouped) < least; ++i) {
      if (i > 0 && i % group == 0) grouped += spec.grouping;
      grouped += i < whole.size() ? whole[whole.size() - 1 - i] : '0';
    }
    whole.assign(grouped.rbegin(), grouped.rend());
  }
  std::string body = whole + tail;
  if (is_one_of(spec.type, "XEFG")) {
    for (char& letter : body) letter = letter >= 'a' && letter <= 'z' ? static_cast<char>(letter - 'a' + 'A') : letter;
  }
  return aligned(spec, '>', prefix, body);
}

std::string digits_of(double magnitude, std::chars_format style, int64_t precision) {
  std::string text(precision + 320, '\0');
  const auto end = std::to_chars(text.data(), &text.back(), magnitude, style, static_cast<int>(precision)).ptr;
  text.resize(end - text.data());
  return text;
}

// Fixed or scientific, whichever suits so many significant digits. With no type, a whole number keeps its ".0".
std::string general_digits(double magnitude, const Specification& spec) {
  const int64_t significant = std::max<int64_t>(spec.precision.value_or(6), 1);
  std::string text = digits_of(magnitude, std::chars_format::scientific, significant - 1);
  const int exponent = std::stoi(text.substr(text.find('e') + 1));
  const bool fixed = exponent >= -4 && exponent < significant - (spec.type == 0);
  if (fixed) text = digits_of(magnitude, std::chars_format::fixed, significant - 1 - exponent);
  if (spec.alternate || text.find('.') == std::string::npos) return text;
  const size_t end = std::min(text.find('e'), text.size());
  size_t kept = text.find_last_not_of('0', end - 1) + 1;
  if (text[kept - 1] == '.') kept = fixed && spec.type == 0 ? kept + 1 : kept - 1;
  return text.erase(kept, end - kept);
}

std::string format_float(double value, const Specification& spec) {
  const double magnitude = std::abs(spec.type == '%' ? value * 100 : value);
  std::string text;
  if (!std::isfinite(magnitude) || (spec.type == 0 && !spec.precision)) {
    text = float_repr(magnitude);
  } else if (is_one_of(spec.type, "eEfF%")) {
    const auto style = is_one_of(spec.type, "eE") ? std::chars_format::scientific : std::chars_format::fixed;
    text = digits_of(magnitude, style, spec.precision.value_or(6));
  } else {
    text = general_digits(magnitude, spec);
  }
  const bool negative = std::signbit(value) && !std::isnan(value) && (!spec.no_negative_zero || parse_real(text) != 0);
  const size_t whole = std::min(text.find_first_not_of("0123456789"), text.size());
  if (spec.alternate && whole > 0 && text[whole] != '.') text.insert(whole, ".");
  if (spec.type == '%') text += '%';
  return lay_out_number(spec, negative, "", text.substr(0, whole), text.substr(whole));
}

std::string format_int(int64_t value, const Specification& spec) {
  if (spec.precision) fail_as(kValueError, "precision not allowed in integer format specifier");
  if (spec.type == 'c') return aligned(spec, '>', "", call_operator("prim::chr", {value}).as_str());
  const int base = spec.type == 'b' ? 2 : spec.type == 'o' ? 8 : is_one_of(spec.type, "xX") ? 16 : 10;
  if (base != 10 && spec.grouping == ',') fail_as(kValueError, "cannot specify ',' with '{}'", spec.type);
  const uint64_t magnitude = value < 0 ? -static_cast<uint64_t>(value) : value;
  char buffer[64];
  std::string digits(buffer, std::to_chars(buffer, std::end(buffer), magnitude, base).ptr);
  if (digits.size() < spec.least_digits) digits.insert(0, spec.least_digits - digits.size(), '0');
  return lay_out_number(spec, value < 0, spec.alternate && base != 10 ? std::string{'0', spec.type} : "", digits, "");
}

std::string format_text(const std::string& text, const Specification& spec) {
  return aligned(spec, '<', "", spec.precision ? to_utf8(code_points(text).substr(0, *spec.precision)) : text);
}

std::string format_value(const Value& value, const std::string& specification) {
  if (value.is_tensor() && outline_of(value.as_stored_tensor()).rank() == 0) {
    return format_value(call_operator("aten::item", {value}), specification);
  }
  if (is_complex_number(value) && !specification.empty()) {
    fail_as(kUnsupported, "a format for a complex number is not supported; format its real and imag");
  }
  if (const std::optional<Value> text = call_special("__format__", {value, specification})) return text->as_str();
  if (specification.empty()) return str(value);
  if (!value.is_number() && !value.is_str()) {
    fail_as(kTypeError, "unsupported format string '{}' passed to {}.__format__", specification, type_name(value));
  }
  const Specification spec = parse_specification(specification, value.is_number());
  const auto has_type = [&](std::string_view types) { return spec.type == 0 || is_one_of(spec.type, types); };
  if (value.is_integral() && has_type("bcdnoxX")) return format_int(value.as_int(), spec);
  if (value.is_number() && has_type("eEfFgGn%")) return format_float(value.as_float(), spec);
  const bool for_numbers = spec.sign || spec.no_negative_zero || spec.alternate || spec.grouping || spec.align == '=';
  if (value.is_str() && has_type("s") && !for_numbers) return format_text(value.as_str(), spec);
  fail_as(kValueError, "unknown format '{}' for object of type '{}'", specification, type_name(value));
}

std::string ascii_repr(const Value& value) {
  std::string text;
  for (const uint32_t point : code_points(repr(value))) {
    text += point < 0x80      ? std::string(1, static_cast<char>(point))
            : point < 0x100   ? format("\\x{:02x}", point)
            : point < 0x10000 ? format("\\u{:04x}", point)
                              : format("\\U{:08x}", point);
  }
  return text;
}

Value converted(const Value& value, std::string_view conversion) {
  if (conversion.empty()) return value;
  if (conversion == "s") return str(value);
  if (conversion == "r") return repr(value);
  if (conversion != "a") fail_as(kValueError, "unknown conversion specifier '{}'", conversion);
  return ascii_repr(value);
}

// Fills in the fields of str.format.
class Template {
 public:
  Template(std::span<const Value> positional, const Value& keywords) : positional_(positional), keywords_(keywords) {}

  std::string fill(std::string_view pattern) {
    const RecursionGuard guard;
    Scanner scanner(pattern);
    std::string text(scanner.until("{}"));
    while (const char brace = scanner.take("{}")) {
      if (scanner.take({&brace, 1})) {
        text += brace;
      } else if (brace == '}') {
        fail_as(kValueError, "single '}}' encountered in format string '{}'", pattern);
      } else {
        text += field(scanner);
      }
      text += scanner.until("{}");
    }
    return text;
  }

 private:
  std::string field(Scanner& scanner) {
    Value value = argument(scanner.until(".[!:}"));
    while (const char access = scanner.take(".[")) {
      if (access == '.') {
        value = get_attribute(value, Symbol(scanner.until(".[!:}")));
      } else {
        const Value key = key_of(scanner.until("]"));
        if (!scanner.take("]")) fail_as(kValueError, "missing ']' in format string");
        value = call_operator("aten::__getitem__", {value, key});
      }
    }
    if (scanner.take("!")) value = converted(value, scanner.until(":}"));
    size_t length = 0;
    if (scanner.take(":")) {
      for (int depth = 0; length < scanner.rest.size() && (depth > 0 || scanner.rest[length] != '}'); ++length) {
        depth += (scanner.rest[length] == '{') - (scanner.rest[length] == '}');
      }
    }
    const std::string_view specification = scanner.advance(length);
    if (!scanner.take("}")) fail_as(kValueError, "expected '}}' to end a field of the format string");
    return format_value(value, fill(specification));
  }

  static Value key_of(std::string_view name) {
    const bool numeric = !name.empty() && name.find_first_not_of("0123456789") == std::string_view::npos;
    return numeric ? Value(*Scanner(name).number()) : Value(std::string(name));
  }

  Value argument(std::string_view name) {
    const Value key = name.empty() ? Value(automatic_++) : key_of(name);
    if (key.is_str()) return call_operator("aten::__getitem__", {keywords_.is_none() ? Value::dict() : keywords_, key});
    numbered_ = numbered_ || !name.empty();
    if (numbered_ && automatic_ > 0) fail_as(kValueError, "cannot mix automatic and manual field numbering");
    return positional_[wrap_index(key.as_int(), positional_.size(), "replacement")];
  }

  std::span<const Value> positional_;
  const Value& keywords_;
  int64_t automatic_ = 0;
  bool numbered_ = false;
};

std::string percent_field(const Value& value, Specification spec) {
  if (is_one_of(spec.type, "srac")) {
    spec.fill = " ";
    spec.align = spec.align == '<' ? '<' : '>';
    if (spec.type != 'c') return format_text(converted(value, {&spec.type, 1}).as_str(), spec);
    return aligned(spec, '>', "", (value.is_str() ? value : call_operator("prim::chr", {value})).as_str());
  }
  if (is_one_of(spec.type, "eEfFgG")) return format_float(unbox(value, As<double>()), spec);
  if (!is_one_of(spec.type, "diuoxX")) fail_as(kValueError, "unsupported format character '{}'", spec.type);
  spec.least_digits = std::exchange(spec.precision, std::nullopt).value_or(0);
  const bool truncates = is_one_of(spec.type, "diu") && (value.is_float() || value.is_tensor());
  return format_int(truncates ? call_operator("aten::Int", {value}).as_int() : as_index(value), spec);
}

Value percent_format(const Value& pattern, const Value& operand) {
  const Value plain = builtin_of(operand);
  const std::vector<Value> arguments = plain.is_tuple() ? plain.items() : std::vector{operand};
  size_t used = 0;
  const auto next = [&]() -> const Value& {
    if (used == arguments.size()) fail_as(kTypeError, "not enough arguments for format string {}", repr(pattern));
    return arguments[used++];
  };
  Scanner scanner(pattern.as_str());
  const auto setting = [&] {
    return scanner.take("*") ? std::clamp(as_index(next()), -kLargestSetting, kLargestSetting)
                             : scanner.number().value_or(0);
  };
  std::string text(scanner.until("%"));
  for (; scanner.take("%"); text += scanner.until("%")) {
    if (scanner.take("%")) {
      text += '%';
      continue;
    }
    std::optional<Value> named;
    if (scanner.take("(")) {
      named = call_operator("aten::__getitem__", {operand, std::string(scanner.until(")"))});
      scanner.take(")");
    }
    const std::string_view flags = scanner.advance(scanner.rest.find_first_not_of("-+ #0"));
    const int64_t width = setting();
    Specification spec;
    spec.align = is_one_of('-', flags) || width < 0 ? '<' : is_one_of('0', flags) ? '=' : '>';
    if (spec.align == '=') spec.fill = "0";
    spec.sign = is_one_of('+', flags) ? '+' : is_one_of(' ', flags) ? ' ' : '-';
    spec.alternate = is_one_of('#', flags);
    spec.width = std::abs(width);
    if (scanner.take(".")) spec.precision = std::max<int64_t>(setting(), 0);
    scanner.take("hlL");
    if (scanner.rest.empty()) fail_as(kValueError, "incomplete format {}", repr(pattern));
    spec.type = scanner.advance(1)[0];
    text += percent_field(named ? *named : next(), spec);
  }
  if (used < arguments.size() && !operand.is_dict() && !operand.is_list()) {
    fail_as(kTypeError, "not all arguments converted during string formatting of {}", repr(pattern));
  }
  return text;
}

template <char type>
Value in_base(const Value& number) {
  return format_value(as_index(number), {'#', type});
}

const Operators operators{
    {"str(Any object='') -> str", +[](const Value& value) -> Value { return str(value); }},
    {"prim::repr(Any obj) -> str", +[](const Value& value) -> Value { return repr(value); }},
    {"prim::ascii(Any obj) -> str", +[](const Value& value) -> Value { return ascii_repr(value); }},
    {"prim::bin(int number) -> str", in_base<'b'>, kTotal},
    {"prim::oct(int number) -> str", in_base<'o'>, kTotal},
    {"prim::hex(int number) -> str", in_base<'x'>, kTotal},
    {"prim::format(Any value, str format_spec='') -> str",
     +[](const Value& value, const Value& spec) -> Value { return format_value(value, spec.as_str()); }},
    {"prim::FormatValue(Any value, str conversion, str spec) -> str",
     +[](const Value& value, const Value& conversion, const Value& spec) -> Value {
       return format_value(converted(value, conversion.as_str()), spec.as_str());
     }},
    {"format(str self, ..., dict? kwargs=None) -> str",
     +[](const Value& pattern, Rest arguments, const Value& keywords) -> Value {
       return Template(arguments, keywords).fill(pattern.as_str());
     }},
    {"remainder(str self, Any values) -> str", percent_format},

    {"script::bin(int number) -> str", in_base<'b'>, kTotal},
    {"script::oct(int number) -> str", in_base<'o'>, kTotal},
    {"script::hex(int number) -> str", in_base<'x'>, kTotal},
};

}  // namespace
}  // namespace rl
