#include "literal.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "text.h"

namespace rushlight::cli {
namespace {

constexpr std::string_view kSpace = " \t\r\n";
constexpr std::string_view kOpeners = "[({'\"";

Literal word_value(const std::string& word, const Vocabulary& vocabulary) {
  if (word == "None") return {};
  if (word == "True" || word == "False") return {.value = word == "True"};
  const char* first = word.data() + (word.starts_with('+') && !word.starts_with("+-") ? 1 : 0);
  const char* last = word.data() + word.size();
  if (first == last) return vocabulary(word);
  int64_t integer = 0;
  if (const auto [end, problem] = std::from_chars(first, last, integer); end == last) {
    if (problem != std::errc()) throw std::invalid_argument(word + " does not fit in 64 bits");
    return {.value = integer};
  }
  // from_chars knows the grammar, and strtod what lies beyond the range.
  double real = 0;
  if (std::from_chars(first, last, real).ptr == last) return {.value = std::strtod(first, nullptr)};
  return vocabulary(word);
}

bool is_hashable(const Literal& key) {
  return key.kind != Literal::Kind::List && key.kind != Literal::Kind::Dict &&
         std::ranges::all_of(key.items, is_hashable);
}

class Parser {
 public:
  Parser(std::string_view text, const Vocabulary& vocabulary) : rest_(text), vocabulary_(vocabulary) {}

  Literal whole() {
    Literal result = value(0);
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

  Literal quoted(char quote) {
    std::string text;
    for (char next = 0; (next = next_in_string()) != quote; text += next) {
      if (next != '\\') continue;
      const size_t escape = std::string_view("nrt\\'\"").find(rest_.empty() ? ' ' : rest_[0]);
      if (escape == std::string_view::npos) expected("one of n r t \\ ' \" after the backslash");
      next = "\n\r\t\\'\""[escape];
      rest_.remove_prefix(1);
    }
    return {.value = text};
  }

  Literal container(Literal::Kind kind, char closer, int depth) {
    Literal result{.kind = kind};
    bool open_ended = true;
    while (!accept(closer)) {
      if (!open_ended) expected(std::string("a comma or ") + closer);
      if (kind == Literal::Kind::Dict) {
        if (!is_hashable(result.keys.emplace_back(value(depth, true)))) {
          throw std::invalid_argument("a key cannot be a list or a dict, nor hold one");
        }
        if (!accept(':')) expected("a colon");
      }
      result.items.push_back(value(depth));
      open_ended = accept(',');
    }
    if (kind == Literal::Kind::Tuple && result.items.size() == 1 && !open_ended) return result.items[0];
    return result;
  }

  Literal value(int depth, bool is_key = false) {
    if (depth > kMaxDepth) throw std::invalid_argument("the brackets nest too deeply");
    if (accept('[')) return container(Literal::Kind::List, ']', depth + 1);
    if (accept('(')) return container(Literal::Kind::Tuple, ')', depth + 1);
    if (accept('{')) return container(Literal::Kind::Dict, '}', depth + 1);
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

Literal parse_literal(std::string_view text, const Vocabulary& vocabulary) {
  if (text.empty() || kOpeners.find(text[0]) == std::string_view::npos) {
    return word_value(std::string(text), vocabulary);
  }
  return Parser(text, vocabulary).whole();
}

}  // namespace rushlight::cli
