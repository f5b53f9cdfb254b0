#include "literal.h"

#include <charconv>
#include <cstdlib>

#include "text.h"

namespace rushlight::cli {
namespace {

constexpr std::string_view kSpace = " \t\r\n";
constexpr std::string_view kOpeners = "[({'\"";

Value word_value(const std::string& word, const Vocabulary& vocabulary) {
  if (word == "None") return {};
  if (word == "True" || word == "False") return word == "True";
  const char* first = word.data() + (word.starts_with('+') && !word.starts_with("+-") ? 1 : 0);
  const char* last = word.data() + word.size();
  if (first == last) return vocabulary(word);
  int64_t integer = 0;
  if (const auto [end, problem] = std::from_chars(first, last, integer); end == last) {
    if (problem != std::errc()) throw std::invalid_argument(word + " does not fit in 64 bits");
    return integer;
  }
  // from_chars knows the grammar, and strtod what lies beyond the range.
  double real = 0;
  if (std::from_chars(first, last, real).ptr == last) return std::strtod(first, nullptr);
  return vocabulary(word);
}

class Parser {
 public:
  Parser(std::string_view text, const Vocabulary& vocabulary) : rest_(text), vocabulary_(vocabulary) {}

  Value whole() {
    Value result = value(0);
    skip_space();
    if (!rest_.empty()) expected("nothing more");
    return result;
  }

 private:
  [[noreturn]] void expected(const std::string& what) const {
    throw std::invalid_argument("expected " + what + (rest_.empty() ? " at the end" : " at " + std::string(rest_)));
  }

  void skip_space() { rest_.remove_prefix(std::min(rest_.find_first_not_of(kSpace), rest_.size())); }

  bool accept(char mark) {
    skip_space();
    if (!rest_.starts_with(mark)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  char next_in_string() {
    if (rest_.empty()) expected("a closing quote");
    const char next = rest_[0];
    rest_.remove_prefix(1);
    return next;
  }

  Value quoted(char quote) {
    std::string text;
    for (char next = 0; (next = next_in_string()) != quote; text += next) {
      if (next != '\\') continue;
      const size_t escape = std::string_view("nrt\\'\"").find(rest_.empty() ? ' ' : rest_[0]);
      if (escape == std::string_view::npos) expected("one of n r t \\ ' \" after the backslash");
      next = "\n\r\t\\'\""[escape];
      rest_.remove_prefix(1);
    }
    return text;
  }

  Value sequence(char closer, int depth) {
    std::vector<Value> items;
    std::vector<std::pair<Value, Value>> entries;
    bool open_ended = true;
    while (!accept(closer)) {
      if (!open_ended) expected(std::string("a comma or ") + closer);
      items.push_back(value(depth, closer == '}'));
      if (closer == '}') {
        if (!accept(':')) expected("a colon");
        entries.emplace_back(items.back(), value(depth));
      }
      open_ended = accept(',');
    }
    if (closer == '}') return Value::dict(entries);
    if (closer == ']') return Value::list(items);
    return items.size() == 1 && !open_ended ? items[0] : Value::tuple(items);
  }

  Value value(int depth, bool is_key = false) {
    if (depth > kMaxDepth) throw std::invalid_argument("the brackets nest too deeply");
    if (accept('[')) return sequence(']', depth + 1);
    if (accept('(')) return sequence(')', depth + 1);
    if (accept('{')) return sequence('}', depth + 1);
    if (accept('"')) return quoted('"');
    if (accept('\'')) return quoted('\'');
    std::string word(rest_.substr(0, rest_.find_first_of(is_key ? ",:[](){}" : ",[](){}")));
    if (word.empty()) expected("a value");
    rest_.remove_prefix(word.size());
    word.erase(word.find_last_not_of(kSpace) + 1);
    return word_value(word, vocabulary_);
  }

  std::string_view rest_;
  const Vocabulary& vocabulary_;
};

}  // namespace

Value parse_literal(std::string_view text, const Vocabulary& vocabulary) {
  if (text.empty() || kOpeners.find(text[0]) == std::string_view::npos) {
    return word_value(std::string(text), vocabulary);
  }
  return Parser(text, vocabulary).whole();
}

}  // namespace rushlight::cli
