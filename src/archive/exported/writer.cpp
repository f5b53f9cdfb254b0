#include "archive/exported/writer.h"

#include <algorithm>
#include <cmath>

#include "runtime/protocol.h"
#include "script/lexer.h"

namespace rl::exported {
namespace {

constexpr size_t kLongestHint = 40;
constexpr size_t kLongestName = 255;

constexpr std::string_view kKeywords[] = {
    "False", "None",     "True",  "and",    "as",   "assert", "async",  "await",    "break",
    "class", "continue", "def",   "del",    "elif", "else",   "except", "finally",  "for",
    "from",  "global",   "if",    "import", "in",   "is",     "lambda", "nonlocal", "not",
    "or",    "pass",     "raise", "return", "try",  "while",  "with",   "yield",
};

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word_letter(char c) { return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

}  // namespace

void Writer::line(std::string_view code) {
  check_source_size("the program's code", text.size() + 2 * depth_ + code.size());
  text.append(2 * depth_, ' ').append(code) += '\n';
}

void Writer::raise_if(std::string_view condition, std::string_view error, std::string_view message) {
  line(format("if {}:", condition));
  line(format("  raise {}({})", error, message));
}

void Writer::refuse(const std::string& reason) { line(format("ops.prim.Unsupported({})", literal(reason))); }

std::string Writer::variable(std::string_view hint) {
  std::string name(hint.substr(0, kLongestHint));
  std::ranges::replace_if(name, [](char c) { return !is_word_letter(c); }, '_');
  return format("{}{}_{}", name.empty() || is_digit(name[0]) ? "v" : "", name, names_++);
}

std::string Writer::assign(std::string_view hint, std::string_view code) {
  std::string name = variable(hint);
  line(format("{} = {}", name, code));
  return name;
}

std::string Writer::constant(std::string_view hint, Value value) {
  std::string name = variable(hint);
  constants[name] = std::move(value);
  return name;
}

bool is_plain_name(std::string_view text) {
  // No byte beyond ASCII is punctuation, so the lexer takes those as letters or refuses them.
  const auto fits = [](char c) { return is_word_letter(c) || static_cast<uint8_t>(c) >= 0x80; };
  return !text.empty() && text.size() <= kLongestName && !is_digit(text[0]) && std::ranges::all_of(text, fits) &&
         std::ranges::count(kKeywords, text) == 0;
}

std::string literal(const Value& value) {
  if (!value.is_none() && !value.is_number() && !value.is_str()) {
    fail("the program has a '{}' where a number or a string belongs", type_name(value));
  }
  if (value.is_int() && value.as_int() == INT64_MIN) return format("({} - 1)", INT64_MIN + 1);
  const std::string text = repr(value);
  return text.starts_with('-') ? "(" + text + ")" : text;
}

std::string tuple_of(const std::vector<std::string>& items) { return "(" + join(items) + (items.empty() ? ")" : ",)"); }

}  // namespace rl::exported
