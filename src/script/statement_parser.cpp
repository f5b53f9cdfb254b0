#include "base/error.h"
#include "script/pattern_parser.h"
#include "script/syntax_builder.h"

namespace rl {
namespace {

using Kind = Stmt::Kind;

class StatementParser : public PatternParser {
 public:
  using PatternParser::PatternParser;

  Suite module() {
    Suite statements;
    while (peek().kind != Token::Kind::End) statement(statements);
    return statements;
  }

 private:
  Stmt start(Kind kind) { return {kind, advance().span}; }

  Suite suite() {
    const Nesting nesting(*this, kBracketCost);
    expect(":");
    Suite statements;
    if (!take(Token::Kind::Newline)) {
      simple_statements(statements);
      return statements;
    }
    if (!take(Token::Kind::Indent)) expected("an indented block");
    while (!take(Token::Kind::Dedent)) statement(statements);
    return statements;
  }

  Suite optional_suite(Word keyword) { return take(keyword) ? suite() : Suite(); }

  void statement(Suite& statements) {
    if (at("if")) {
      statements.push_back(conditional());
    } else if (at("while") || at("for")) {
      statements.push_back(loop());
    } else if (at("with")) {
      statements.push_back(with());
    } else if (at("try")) {
      statements.push_back(attempt());
    } else if (at("def") || at("class") || at("@")) {
      statements.push_back(definition());
    } else if (at("match") && line_opens_block()) {
      match(statements);
    } else if (at("async")) {
      statements.push_back(skipped_block());
    } else {
      simple_statements(statements);
    }
  }

  bool line_opens_block() const {
    size_t ahead = 0;
    while (peek(ahead + 1).kind < Token::Kind::Newline) ++ahead;
    return at(":", ahead);
  }

  void match(Suite& statements) {
    const SyntaxBuilder make{advance().span};
    const Expr subject = make.hidden("subject");
    statements.push_back(make.assign(subject, expressions()));
    expect(":");
    if (!take(Token::Kind::Newline) || !take(Token::Kind::Indent)) expected("an indented block");
    statements.push_back(cases(subject));
  }

  Stmt cases(const Expr& subject) {
    const Nesting nesting(*this, 3);
    const SyntaxBuilder make{peek().span};
    expect("case");
    Expr condition = case_pattern(subject);
    if (take("if")) condition = make.node(Expr::Kind::And, {condition, expression()});
    Stmt result = make.when(std::move(condition), suite());
    if (!take(Token::Kind::Dedent)) result.suites[1].push_back(cases(subject));
    return result;
  }

  Stmt skipped_block() {
    Stmt result{.kind = Kind::Unsupported, .span = peek().span, .name = Symbol(format("'{}'", text_of(peek())))};
    if (at("def", 1)) result.parts.push_back(SyntaxBuilder{peek(2).span}.name(Symbol(text_of(peek(2)))));
    while (advance().kind < Token::Kind::Newline) continue;
    for (int depth = take(Token::Kind::Indent); depth > 0;) {
      const Token::Kind kind = advance().kind;
      depth += (kind == Token::Kind::Indent) - (kind >= Token::Kind::Dedent);
    }
    return result;
  }

  Stmt conditional() {
    const Nesting nesting(*this, 3);
    Stmt result = start(Kind::If);
    result.parts.push_back(expression());
    result.suites.push_back(suite());
    result.suites.push_back(optional_suite("else"));
    if (result.suites[1].empty() && at("elif")) result.suites[1].push_back(conditional());
    return result;
  }

  Stmt loop() {
    Stmt result = start(at("for") ? Kind::For : Kind::While);
    if (result.kind == Kind::For) {
      result.parts.push_back(assignable(targets()));
      expect("in");
    }
    result.parts.push_back(expressions());
    result.suites.push_back(suite());
    result.suites.push_back(optional_suite("else"));
    return result;
  }

  // Whether a bracket holds all of a `with` statement's items.
  bool brackets_items() const {
    size_t ahead = 1;
    bool is_generator = false;
    for (int depth = 1; depth > 0 && peek(ahead).kind != Token::Kind::End; ++ahead) {
      depth +=
          (at("(", ahead) || at("[", ahead) || at("{", ahead)) - (at(")", ahead) || at("]", ahead) || at("}", ahead));
      is_generator |= depth == 1 && at("for", ahead);
    }
    return at(":", ahead) && !at(")", 1) && !is_generator;
  }

  Stmt with() {
    advance();
    return with_item(at("(") && brackets_items() && take("("));
  }

  Stmt with_item(bool bracketed) {
    const Nesting nesting(*this, kBracketCost);
    Stmt result{Kind::With};
    result.parts.push_back(expression());
    result.span = result.parts[0].span;
    result.parts.push_back(take("as") ? assignable(expression()) : Expr());
    if (take(",") && !at(")")) {
      result.suites.emplace_back().push_back(with_item(bracketed));
    } else {
      if (bracketed) expect(")");
      result.suites.push_back(suite());
    }
    return result;
  }

  Stmt attempt() {
    Nesting nesting(*this, 0);
    Stmt result = start(Kind::Try);
    result.suites.push_back(suite());
    Suite handlers;
    while (at("except")) {
      nesting.deepen(3);
      Stmt handler = start(Kind::Handler);
      const bool takes_groups = take("*");
      handler.parts.push_back(at(":") ? Expr() : expressions());
      if (takes_groups) handler.parts[0] = {Expr::Kind::Unsupported, handler.span, {}, Symbol("'except*'")};
      if (take("as")) handler.name = identifier();
      handler.suites.push_back(suite());
      handlers.push_back(std::move(handler));
    }
    if (handlers.empty() && !at("finally")) expected("'except' or 'finally'");
    result.suites.push_back(std::move(handlers));
    result.suites.push_back(optional_suite("else"));
    result.suites.push_back(optional_suite("finally"));
    return result;
  }

  // Keeps only the names. Bounds and defaults matter only to type checkers.
  std::vector<Symbol> type_parameters() {
    std::vector<Symbol> names;
    if (!take("[")) return names;
    for (; !take("]"); at("]") ? void() : expect(",")) {
      if (!take("*")) take("**");
      names.push_back(identifier());
      if (take(":")) expression();
      if (!take("=")) continue;
      take("*");
      expression();
    }
    return names;
  }

  Stmt type_alias() {
    Stmt result = start(Kind::TypeAlias);
    result.name = identifier();
    type_parameters();
    expect("=");
    expression();
    return result;
  }

  Stmt definition() {
    auto function = std::make_shared<FunctionSyntax>();
    while (take("@")) {
      function->decorators.push_back(expression());
      if (!take(Token::Kind::Newline)) expected("the end of the line");
    }
    if (at("async")) return skipped_block();
    if (!at("def") && !at("class")) expected("'def' or 'class'");
    Stmt result = start(at("def") ? Kind::Def : Kind::Class);
    result.name = identifier();
    result.span = span_from(result.span.begin);
    function->type_parameters = type_parameters();
    if (result.kind == Kind::Class) {
      if (take("(")) result.parts = call_arguments();
      result.suites.push_back(suite());
      return result;
    }
    function->source = source_;
    function->span = result.span;
    function->name = result.name;
    expect("(");
    function->parameters = parameters(")");
    if (take("->")) {
      // `-> (c)` may name a result, as in the earliest TorchScript, so keep its brackets.
      const bool one_name = at("(") && peek(1).kind == Token::Kind::Name && at(")", 2) && at(":", 3);
      function->returns = expression();
      if (one_name) function->returns = {Expr::Kind::Tuple, function->returns.span, {function->returns}};
    }
    function->body = suite();
    result.function = function;
    return result;
  }

  void simple_statements(Suite& statements) {
    do {
      const uint32_t begin = peek().span.begin;
      statements.push_back(simple_statement());
      statements.back().span = span_from(begin);
    } while (take(";") && peek().kind != Token::Kind::Newline);
    if (!take(Token::Kind::Newline)) expected("the end of the line");
  }

  Stmt simple_statement() {
    if (at("pass")) return start(Kind::Pass);
    if (at("break")) return start(Kind::Break);
    if (at("continue")) return start(Kind::Continue);
    if (at("import") || at("from")) return import();
    if (at("type") && peek(1).kind == Token::Kind::Name && !peek(1).is_keyword) return type_alias();
    if (at("return") || at("raise")) {
      Stmt result = start(at("return") ? Kind::Return : Kind::Raise);
      result.parts.push_back(at_expression() ? expressions() : Expr());
      if (result.kind == Kind::Raise && take("from") && !take("None")) {
        result.parts[0] = SyntaxBuilder{result.parts[0].span}.call("prim::WithCause", {result.parts[0], expression()});
      }
      return result;
    }
    if (at("assert")) {
      Stmt result = start(Kind::Assert);
      result.parts.push_back(expression());
      result.parts.push_back(take(",") ? expression() : Expr());
      return result;
    }
    if (at("del") || at("global") || at("nonlocal")) {
      Stmt result = start(at("del") ? Kind::Delete : at("global") ? Kind::Global : Kind::Nonlocal);
      do {
        result.parts.push_back(assignable(expression()));
      } while (take(",") && at_expression());
      return result;
    }
    return assignment();
  }

  std::string module_path() {
    std::string path;
    while (at(".") || at("...")) path += text_of(advance());
    if (at("import")) return path;
    path += identifier().text();
    while (take(".")) path += "." + identifier().text();
    return path;
  }

  Stmt import() {
    Stmt result{Kind::Import};
    const std::string from = take("from") ? module_path() + "." : "";
    expect("import");
    if (take("*")) return result;
    const bool bracketed = take("(");
    do {
      const Span span = peek().span;
      const std::string path = module_path();
      const bool renamed = take("as");
      const Symbol name = renamed ? identifier() : Symbol(path.substr(0, path.find('.')));
      result.parts.push_back({Expr::Kind::Name, span, {}, name, from + (renamed ? path : name.text())});
      // `import a.b` binds a, but loads a.b.
      if (from.empty() && !renamed) {
        result.parts.back().parts.push_back({.kind = Expr::Kind::Literal, .span = span, .value = path});
      }
    } while (take(",") && !at(")"));
    if (bracketed) expect(")");
    return result;
  }

  Stmt assignment() {
    Stmt result{Kind::Expression};
    result.parts.push_back(expressions());
    const std::string_view symbol = text_of(peek());
    if (take(":")) {
      result.kind = Kind::Annotated;
      result.parts[0] = assignable(std::move(result.parts[0]));
      result.parts.push_back(expression());
      result.parts.insert(result.parts.begin(), take("=") ? expressions() : Expr());
    } else if (at("=")) {
      result.kind = Kind::Assign;
      while (take("=")) {
        result.parts.back() = assignable(std::move(result.parts.back()));
        result.parts.push_back(expressions());
      }
      std::rotate(result.parts.begin(), result.parts.end() - 1, result.parts.end());
    } else if (peek().kind == Token::Kind::Symbol && symbol.ends_with('=') && symbol != ":=") {
      const Expr::Kind kind = result.parts[0].kind;
      if (kind != Expr::Kind::Name && kind != Expr::Kind::Attribute && kind != Expr::Kind::Subscript) {
        refuse(result.parts[0]);
      }
      advance();
      result.kind = Kind::Augmented;
      result.name = Symbol(symbol.substr(0, symbol.size() - 1));
      result.parts.push_back(expressions());
    }
    return result;
  }

  [[noreturn]] void refuse(const Expr& target) const {
    fail_at(source_, target.span, "syntax error: cannot assign to this");
  }

  Expr assignable(Expr target) const {
    if (target.kind == Expr::Kind::Tuple || target.kind == Expr::Kind::List) {
      if (std::ranges::count(target.parts, Expr::Kind::Starred, &Expr::kind) > 1) refuse(target);
      for (Expr& part : target.parts) {
        Expr& inner = part.kind == Expr::Kind::Starred ? part.parts[0] : part;
        inner = assignable(std::move(inner));
      }
    } else if (target.kind != Expr::Kind::Name && target.kind != Expr::Kind::Attribute &&
               target.kind != Expr::Kind::Subscript) {
      refuse(target);
    }
    return target;
  }
};

}  // namespace

Suite parse_module(const Ref<const Source>& source) {
  return StatementParser(source, tokenize_statements(source)).module();
}

}  // namespace rl
