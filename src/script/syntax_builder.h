#pragma once

#include "base/text.h"
#include "script/syntax.h"

namespace rl {

// Builds the syntax of desugared code. Each node gets `span`, that of the user's code that it replaces.
struct SyntaxBuilder {
  Expr name(Symbol name) const { return {Expr::Kind::Name, span, {}, name}; }
  Expr literal(Value value) const { return {Expr::Kind::Literal, span, {}, {}, std::move(value)}; }
  Expr node(Expr::Kind kind, std::vector<Expr> parts, Symbol name = {}) const {
    return {kind, span, std::move(parts), name};
  }
  Expr builtin(std::string_view op) const { return node(Expr::Kind::Builtin, {}, Symbol(op)); }
  Expr call(std::string_view op, std::vector<Expr> arguments) const {
    arguments.insert(arguments.begin(), builtin(op));
    return node(Expr::Kind::Call, std::move(arguments));
  }
  Expr compare(Expr left, std::string_view symbol, Expr right) const {
    return node(Expr::Kind::Compare, {std::move(left), node(Expr::Kind::Unary, {std::move(right)}, Symbol(symbol))});
  }

  Stmt statement(Stmt::Kind kind, std::vector<Expr> parts, std::vector<Suite> suites = {}) const {
    return {kind, span, std::move(parts), std::move(suites)};
  }
  Stmt assign(Expr target, Expr value) const {
    return statement(Stmt::Kind::Assign, {std::move(value), std::move(target)});
  }
  Stmt when(Expr condition, Suite body, Suite otherwise = {}) const {
    return statement(Stmt::Kind::If, {std::move(condition)}, {std::move(body), std::move(otherwise)});
  }
  // Makes a name local, and gives it no value.
  Stmt declare(Symbol local) const { return statement(Stmt::Kind::Annotated, {{}, name(local), {}}); }

  // A temporary variable. Its name is not a valid identifier, and is unique to this span.
  Expr hidden(std::string_view role) const { return name(Symbol(format(".{}{}", role, span.begin))); }

  Span span;
};

}  // namespace rl
