#pragma once

#include <string_view>
#include <vector>

#include "base/source.h"

namespace rl {

struct Token {
  enum class Kind : uint8_t { Name, Number, String, Symbol, Newline, Indent, Dedent, End };

  Kind kind;
  Span span;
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
