#include "script/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/utf8.h"
#include "runtime/protocol.h"

namespace rl {
namespace {

constexpr Word kKeywords[] = {
    "and",  "as",     "assert",  "async",    "await", "break",  "class", "continue", "def",  "del",   "elif",
    "else", "except", "finally", "for",      "from",  "global", "if",    "import",   "in",   "is",    "lambda",
    "not",  "or",     "pass",    "nonlocal", "raise", "return", "try",   "while",    "with", "yield",
};

constexpr std::string_view kShortSymbols = ".(),=:[]{}+-*/%@&|^~<>;";
// Longest first.
constexpr std::string_view kLongSymbols[] = {
    "**=", "//=", ">>=", "<<=", "...", "->", "**", "//", "<<", ">>", "<=", ">=",
    "==",  "!=",  "+=",  "-=",  "*=",  "/=", "%=", "&=", "|=", "^=", "@=", ":=",
};

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool is_name_letter(char letter) {
  return (letter >= 'a' && letter <= 'z') || letter == '_' || (letter >= 'A' && letter <= 'Z') || is_digit(letter) ||
         !is_ascii(letter);
}

// The length of the symbol that the text starts with, or 0.
size_t symbol_length(std::string_view text) {
  const char next = text.size() > 1 ? text[1] : ' ';
  if (next == text[0] || next == '=' || next == '>') {
    for (const std::string_view symbol : kLongSymbols) {
      if (symbol[0] == text[0] && text.starts_with(symbol)) return symbol.size();
    }
  }
  return kShortSymbols.find(text[0]) != std::string_view::npos;
}

enum class Extent : uint8_t { Statements, Expression, Field };

class Lexer {
 public:
  Lexer(const Ref<const Source>& source, Span span, Extent extent, int depth = 0)
      : source_(source),
        text_(std::string_view(source->text).substr(0, span.end)),
        at_(span.begin),
        statements_(extent == Extent::Statements),
        in_field_(extent == Extent::Field),
        depth_(depth) {
    check_source_size(source->name, source->text.size());
  }

  std::vector<Token> run() {
    constexpr size_t kBytesPerToken = 4;
    if (statements_) tokens_.reserve(text_.size() / kBytesPerToken);
    for (bool line_start = statements_; at_ < text_.size() && !ends_field();) {
      const char letter = peek();
      if (line_start) {
        line_start = !indentation();
      } else if (letter == '\n' && statements_ && brackets_.empty()) {
        add(Token::Kind::Newline, at_++);
        line_start = true;
      } else if (letter == ' ' || letter == '\t' || letter == '\f' || letter == '\n') {
        ++at_;
      } else if (letter == '\\' && peek(1) == '\n') {
        at_ += 2;
      } else if (letter == '#') {
        skip_line();
      } else {
        token();
      }
    }
    if (!brackets_.empty()) error(brackets_.back(), format("'{}' was never closed", text_[brackets_.back()]));
    if (statements_ && !tokens_.empty() && tokens_.back().kind != Token::Kind::Newline) add(Token::Kind::Newline, at_);
    for (; indents_.size() > 1; indents_.pop_back()) add(Token::Kind::Dedent, at_);
    add(Token::Kind::End, at_);
    return std::move(tokens_);
  }

 private:
  char peek(size_t ahead = 0) const { return at_ + ahead < text_.size() ? text_[at_ + ahead] : '\0'; }
  void add(Token::Kind kind, uint32_t begin) {
    const Word word({text_.data() + begin, at_ - begin});
    const bool is_keyword = kind == Token::Kind::Name && word != Word() && std::ranges::count(kKeywords, word) > 0;
    tokens_.push_back({kind, is_keyword, {begin, at_}, word});
  }
  void skip_line() { at_ = std::min(text_.find('\n', at_), text_.size()); }
  [[noreturn]] void error(uint32_t at, const std::string& message) const {
    fail_at(source_, {at, at + 1}, "syntax error: " + message);
  }

  bool ends_field() const {
    return in_field_ && brackets_.empty() && (peek() == '}' || peek() == ':' || (peek() == '!' && peek(1) != '='));
  }

  // False for a line with no code, which it skips.
  bool indentation() {
    int width = 0;
    for (; peek() == ' ' || peek() == '\t' || peek() == '\f'; ++at_) {
      width = peek() == ' ' ? width + 1 : peek() == '\t' ? width / 8 * 8 + 8 : 0;
    }
    if (at_ == text_.size() || peek() == '\n' || peek() == '#') {
      skip_line();
      at_ += at_ < text_.size();
      return false;
    }
    if (indents_.empty() || width > indents_.back()) {
      if (!indents_.empty()) add(Token::Kind::Indent, at_);
      indents_.push_back(width);
    }
    for (; indents_.size() > 1 && width < indents_.back(); indents_.pop_back()) add(Token::Kind::Dedent, at_);
    if (width != indents_.back()) error(at_, "this indentation does not match any outer level");
    return true;
  }

  void token() {
    const uint32_t begin = at_;
    if (is_digit(peek()) || (peek() == '.' && is_digit(peek(1)))) {
      number();
      add(Token::Kind::Number, begin);
      return;
    }
    while (is_name_letter(peek())) ++at_;
    const std::string_view prefix = text_.substr(begin, at_ - begin);
    if ((peek() == '"' || peek() == '\'') && prefix.size() <= 2 &&
        prefix.find_first_not_of("rRbBfFtTuU") == std::string_view::npos) {
      string(prefix.find_first_of("fFtT") != std::string_view::npos);
      add(Token::Kind::String, begin);
    } else if (!prefix.empty()) {
      add(Token::Kind::Name, begin);
    } else {
      symbol();
    }
  }

  // A dot or a keyword may follow with no space, as in 1.0.is_integer() and `1if x else 2`.
  void number() {
    const auto skip = [&](std::string_view letters) {
      at_ = std::min(text_.find_first_not_of(letters, at_), text_.size());
    };
    const auto is_among = [](char letter, std::string_view letters) {
      return letters.find(letter) != std::string_view::npos;
    };
    constexpr std::string_view kDigits = "0123456789_";
    if (peek() == '0' && is_among(peek(1), "xXoObB") && !text_.substr(at_ + 1).starts_with("or")) {
      at_ += 2;
      skip(is_among(text_[at_ - 1], "xX") ? "0123456789_abcdefABCDEF" : kDigits);
    } else {
      skip(kDigits);
      at_ += peek() == '.';
      if (is_digit(peek())) skip(kDigits);
      if (const int sign = is_among(peek(1), "+-"); is_among(peek(), "eE") && is_digit(peek(1 + sign))) {
        at_ += 1 + sign;
        skip(kDigits);
      }
      at_ += is_among(peek(), "jJ");
    }
    for (const std::string_view keyword : {"and", "else", "for", "if", "in", "is", "not", "or"}) {
      if (text_.substr(at_).starts_with(keyword)) return;
    }
    while (is_name_letter(peek()) || (peek() == '.' && is_digit(peek(1)))) ++at_;
  }

  void string(bool formatted) {
    guard_stack();
    const uint32_t begin = at_;
    const std::string quote(peek(1) == peek() && peek(2) == peek() ? 3 : 1, peek());
    at_ += quote.size();
    // The text inside an open field is its format specification.
    for (int fields = 0; !text_.substr(at_).starts_with(quote);) {
      if (at_ == text_.size() || (peek() == '\n' && quote.size() == 1 && fields == 0)) {
        error(begin, "unterminated string");
      }
      const bool escaped = peek() == '\\' && peek(1) != '{' && peek(1) != '}' && at_ + 1 < text_.size();
      if (escaped || (formatted && fields == 0 && peek() == '{' && peek(1) == '{')) {
        at_ += 2;
      } else if (formatted && peek() == '{') {
        ++fields;
        skip_field_part();
        if (peek() == '!') skip_field_part();
      } else {
        fields -= fields > 0 && peek() == '}';
        ++at_;
      }
    }
    at_ += quote.size();
  }

  // Code in a field may hold any string, and comments.
  void skip_field_part() {
    constexpr int kDeepest = 150;
    if (depth_ == kDeepest) fail_at(source_, {at_, at_ + 1}, "this code is nested too deeply");
    const Span rest{at_ + 1, static_cast<uint32_t>(text_.size())};
    at_ = Lexer(source_, rest, Extent::Field, depth_ + 1).run().back().span.begin;
  }

  void symbol() {
    const uint32_t begin = at_;
    const char first = peek();
    const size_t length = symbol_length(text_.substr(at_));
    if (length == 0) error(at_, "this character has no meaning here");
    if (first == '(' || first == '[' || first == '{') brackets_.push_back(at_);
    if (const int opening = first == ')' ? '(' : first == ']' ? '[' : first == '}' ? '{' : 0) {
      if (brackets_.empty() || text_[brackets_.back()] != opening) error(at_, format("unmatched '{}'", first));
      brackets_.pop_back();
    }
    at_ += length;
    add(Token::Kind::Symbol, begin);
  }

  const Ref<const Source>& source_;
  std::string_view text_;
  uint32_t at_;
  bool statements_;
  bool in_field_;
  int depth_;  // of the f-strings around the text
  std::vector<int> indents_;
  std::vector<uint32_t> brackets_;
  std::vector<Token> tokens_;
};

}  // namespace

std::string Word::text() const {
  std::string text;
  for (uint64_t rest = letters_; rest != 0; rest >>= 8) text += static_cast<char>(rest);
  return text;
}

void check_source_size(std::string_view name, uint64_t bytes) {
  constexpr uint64_t kMostMebibytes = 64;
  if (bytes > kMostMebibytes << 20) {
    fail("{} has {} bytes, but source is limited to {} MiB", name, bytes, kMostMebibytes);
  }
}

std::vector<Token> tokenize_statements(const Ref<const Source>& source) {
  return Lexer(source, {0, static_cast<uint32_t>(source->text.size())}, Extent::Statements).run();
}

std::vector<Token> tokenize_expression(const Ref<const Source>& source, Span span) {
  return Lexer(source, span, Extent::Expression).run();
}

std::vector<Token> tokenize_field(const Ref<const Source>& source, Span span) {
  return Lexer(source, span, Extent::Field).run();
}

std::string decode_escapes(const Ref<const Source>& source, Span span) {
  static constexpr std::string_view kLetters = "\\'\"abfnrtv";
  static constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
  const char* const end = source->text.data() + span.end;
  std::string text;
  for (const char* at = source->text.data() + span.begin; at < end;) {
    if (*at != '\\' || at + 1 == end) {
      text += *at++;
      continue;
    }
    const char letter = at[1];
    const int digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    uint32_t code = 0;
    if (letter >= '0' && letter <= '7') {
      at = std::from_chars(at + 1, std::min(at + 4, end), code, 8).ptr;
      append_utf8(text, code);
    } else if (digits > 0 || letter == 'N') {
      const char* const last = at + 2 + digits;
      if (letter == 'N' || last > end || std::from_chars(at + 2, last, code, 16).ptr != last ||
          code > kLargestCodePoint) {
        fail_at(source, span, format("syntax error: cannot read the \\{} escape in this string", letter));
      }
      append_utf8(text, code);
      at = last;
    } else {
      if (const size_t known = kLetters.find(letter); known != std::string_view::npos) {
        text += kMeanings[known];
      } else if (letter != '\n') {
        text.append(at, 2);
      }
      at += 2;
    }
  }
  return text;
}

}  // namespace rl
