#pragma once

#include "script/lexer.h"
#include "script/syntax.h"

namespace rl {

// Recursive descent over Python's expressions.
class ExpressionParser {
 public:
  ExpressionParser(Ref<const Source> source, std::vector<Token> tokens, int depth = 0)
      : source_(std::move(source)), tokens_(std::move(tokens)), last_(tokens_.size() - 1), depth_(depth) {}

  // An expression that uses up the tokens.
  Expr whole_expression();

 protected:
  // Bounds the height of the tree, so that no walk over it runs out of stack.
  class Nesting {
   public:
    Nesting(ExpressionParser& parser, int cost);
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting();
    // Adds a level above what has been parsed in this scope so far, as each `+` does in `a + b + c`.
    void deepen(int cost);

   private:
    ExpressionParser& parser_;
    int outer_depth_;
    int outer_deepest_;
  };
  static constexpr int kBracketCost = 10;

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, last_)]; }
  const Token& advance() { return tokens_[std::min(next_++, last_)]; }
  std::string_view text_of(const Token& token) const;
  bool at(Word word, size_t ahead = 0) const { return peek(ahead).word == word; }
  bool take(Word word) { return at(word) && (++next_, true); }
  bool take(Token::Kind kind);
  void expect(Word word);
  Symbol identifier();
  [[noreturn]] void expected(std::string_view what) const;
  // From `begin` to the last token taken.
  Span span_from(uint32_t begin) const;
  bool at_expression() const;

  // One expression, or a tuple of several without brackets.
  Expr expressions();
  Expr expression();
  Expr unary();
  // The targets of a `for`, which stop at `in`.
  Expr targets();
  std::vector<Expr> call_arguments();
  std::vector<ParameterSyntax> parameters(Word closing);

  Ref<const Source> source_;
  std::vector<Token> tokens_;
  size_t next_ = 0;
  size_t last_;

 private:
  Expr node(Expr::Kind kind, uint32_t begin, std::vector<Expr> parts = {}, std::string_view name = {}) const;
  Expr separated(Expr (ExpressionParser::*item)());
  Expr starred_expression();
  Expr target();
  Expr lambda();
  Expr conditional_expression();
  Expr disjunction();
  Expr conjunction();
  Expr negation();
  Expr comparison();
  Expr binary(int least_precedence);
  Expr power();
  Expr postfix();
  Expr subscript();
  Expr atom();
  Expr display(Word closing);
  Expr display_item();
  bool at_clause() const { return at("for") || (at("async") && at("for", 1)); }
  Expr comprehension(Expr element, std::string_view kind, uint32_t begin);
  Expr number(bool negative);
  Expr strings();
  uint32_t formatted_parts(Span span, bool raw, bool in_field, std::vector<Expr>& parts);
  uint32_t field(Span span, bool raw, std::vector<Expr>& parts);

  int depth_;
  int deepest_ = 0;  // the greatest depth of the tree within the innermost Nesting
};

}  // namespace rl
