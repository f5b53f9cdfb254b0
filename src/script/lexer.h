#pragma once

#include <string_view>
#include <vector>

#include "base/source.h"

namespace rl {

// A keyword or a symbol. Each token is tried against dozens of them, so its letters are held as one number.
class Word {
 public:
  Word() = default;
  consteval Word(const char* text) : Word(std::string_view(text)) {}
  // A text that is too long to be one equals none.
  constexpr explicit Word(std::string_view text) {
    for (size_t i = 0; i < text.size() && text.size() <= sizeof(letters_); ++i) {
      letters_ |= uint64_t{static_cast<uint8_t>(text[i])} << (8 * i);
    }
  }

  std::string text() const;
  [[gnu::always_inline]] bool operator==(const Word&) const = default;

 private:
  uint64_t letters_ = 0;
};

struct Token {
  enum class Kind : uint8_t { Name, Number, String, Symbol, Newline, Indent, Dedent, End };

  Kind kind;
  bool is_keyword;
  Span span;
  Word word;
};

// Raises if the source is too large to parse, since the tree takes many times the memory of its text.
void check_source_size(std::string_view name, uint64_t bytes);

// Tokens of the statements in a source. The first line's indentation counts as none.
std::vector<Token> tokenize_statements(const Ref<const Source>& source);
// Tokens of an expression, in which line breaks mean nothing.
std::vector<Token> tokenize_expression(const Ref<const Source>& source, Span span);

// Tokens of the expression or the conversion that the span starts with, in a field of an f-string. The last token, End,
// stands at the '!', ':' or '}' that follows.
std::vector<Token> tokenize_field(const Ref<const Source>& source, Span span);

// The text that the inside of a string literal stands for.
std::string decode_escapes(const Ref<const Source>& source, Span span);

}  // namespace rl
