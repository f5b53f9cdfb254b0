#include "script/scopes.h"

#include <functional>

#include "runtime/protocol.h"

namespace rl {
namespace {

struct Visitor {
  std::function<void(const Stmt&)> statement;
  std::function<void(const Expr&)> expression;
  std::function<void(const FunctionSyntax&)> function;

  void walk(const FunctionSyntax& nested) const {
    for (const ParameterSyntax& parameter : nested.parameters) walk(parameter.default_value);
    for (const Expr& decorator : nested.decorators) walk(decorator);
    if (function) function(nested);
  }
  void walk(const Expr& expr) const {
    if (expression) expression(expr);
    if (!expr.parts.empty() || expr.function) guard_stack();
    for (const Expr& part : expr.parts) walk(part);
    if (expr.function) walk(*expr.function);
  }
  void walk(const Stmt& stmt) const {
    if (statement) statement(stmt);
    for (const Expr& part : stmt.parts) walk(part);
    if (stmt.function) walk(*stmt.function);
    if (stmt.kind == Stmt::Kind::Class) return;
    for (const Suite& suite : stmt.suites) walk(suite);
  }
  void walk(const Suite& suite) const {
    for (const Stmt& stmt : suite) walk(stmt);
  }
};

void add_own_targets(const Stmt& statement, Names& names) {
  const std::span<const Expr> parts = statement.parts;
  std::span<const Expr> targets;
  switch (statement.kind) {
    case Stmt::Kind::Assign: targets = parts.subspan(1); break;
    case Stmt::Kind::Annotated:
    case Stmt::Kind::With: targets = parts.subspan(1, 1); break;
    case Stmt::Kind::Augmented:
    case Stmt::Kind::For: targets = parts.first(1); break;
    case Stmt::Kind::Delete:
    case Stmt::Kind::Unsupported:
    case Stmt::Kind::Import: targets = parts; break;
    case Stmt::Kind::Def:
    case Stmt::Kind::Class:
    case Stmt::Kind::Handler: names.add(statement.name); break;
    default: break;
  }
  for (const Expr& target : targets) add_target_names(target, names);
}

Visitor binder(Names& names) {
  const auto add_walrus = [&names](const Expr& expr) {
    if (expr.kind == Expr::Kind::Walrus) names.add(expr.name);
  };
  return {[&names](const Stmt& statement) { add_own_targets(statement, names); }, add_walrus, nullptr};
}

// Every name that the function mentions, other than its parameters. An extra name is harmless: it only costs a cell.
void add_mentioned_names(const FunctionSyntax& function, Names& names) {
  Names mentioned;
  const auto add_name = [&](const Expr& expr) {
    if (expr.kind == Expr::Kind::Name) mentioned.add(expr.name);
  };
  Visitor{nullptr, add_name, [&](const FunctionSyntax& inner) { add_mentioned_names(inner, mentioned); }}.walk(
      function.body);
  for (const Symbol& name : mentioned.in_order()) {
    if (std::ranges::find(function.parameters, name, &ParameterSyntax::name) == function.parameters.end()) {
      names.add(name);
    }
  }
}

bool is_assignment_of_none(const Stmt& statement) {
  return statement.kind == Stmt::Kind::Assign && statement.parts[0].kind == Expr::Kind::Literal &&
         statement.parts[0].value.is_none();
}

// The names in `next(name)`, `name.send(...)` or `for ... in name` that are then set to None, which closes a generator.
void add_dropped_iterators(const Suite& suite, Names& names) {
  Names advanced;
  const auto note_advanced = [&](const Expr& expr) {
    if (expr.kind == Expr::Kind::Name) advanced.add(expr.name);
  };
  const auto on_statement = [&](const Stmt& statement) {
    if (statement.kind == Stmt::Kind::For) note_advanced(statement.parts[1]);
    if (!is_assignment_of_none(statement)) return;
    for (const Expr& target : std::span(statement.parts).subspan(1)) {
      if (target.kind == Expr::Kind::Name && advanced.contains(target.name)) names.add(target.name);
    }
  };
  const auto on_expression = [&](const Expr& expr) {
    if (expr.kind == Expr::Kind::Attribute && expr.name == "send") note_advanced(expr.parts[0]);
    if (expr.kind == Expr::Kind::Call && expr.parts.size() > 1 && expr.parts[0].name == "next") {
      note_advanced(expr.parts[1]);
    }
  };
  Visitor{on_statement, on_expression, nullptr}.walk(suite);
}

}  // namespace

void Names::add(Symbol name) {
  if (name && members_.insert(name).second) order_.push_back(name);
}

void add_target_names(const Expr& target, Names& names) {
  if (target.kind == Expr::Kind::Name) names.add(target.name);
  if (target.kind != Expr::Kind::Tuple && target.kind != Expr::Kind::List && target.kind != Expr::Kind::Starred) return;
  for (const Expr& part : target.parts) add_target_names(part, names);
}

void add_bound_names(const Expr& expr, Names& names) { binder(names).walk(expr); }

void add_bound_names(const Stmt& statement, Names& names) { binder(names).walk(statement); }

void add_bound_names(const Suite& suite, Names& names) { binder(names).walk(suite); }

bool contains_statement(const Suite& suite, Stmt::Kind kind) {
  bool found = false;
  Visitor{[&](const Stmt& statement) { found |= statement.kind == kind; }, nullptr, nullptr}.walk(suite);
  return found;
}

bool contains_yield(std::span<const Stmt> statements) {
  bool found = false;
  const Visitor visitor{nullptr, [&](const Expr& expr) { found |= expr.kind == Expr::Kind::Yield; }, nullptr};
  for (const Stmt& statement : statements) visitor.walk(statement);
  return found;
}

Scope::Scope(const FunctionSyntax& function) {
  Names nonlocals;
  Names bound;
  bool assigns_none = false;
  Visitor visitor = binder(bound);
  visitor.function = [&](const FunctionSyntax& nested) { add_mentioned_names(nested, shared); };
  visitor.statement = [&](const Stmt& statement) {
    add_own_targets(statement, bound);
    assigns_none |= is_assignment_of_none(statement);
    if (statement.kind == Stmt::Kind::Try || statement.kind == Stmt::Kind::Delete) add_bound_names(statement, shared);
    if (statement.kind == Stmt::Kind::Return && statement.parts[0]) returns_value = true;
    if (statement.kind != Stmt::Kind::Global && statement.kind != Stmt::Kind::Nonlocal) return;
    for (const Expr& name : statement.parts) {
      add_target_names(name, statement.kind == Stmt::Kind::Global ? globals : nonlocals);
    }
  };
  visitor.walk(function.body);
  if (assigns_none) add_dropped_iterators(function.body, shared);

  for (const ParameterSyntax& parameter : function.parameters) locals.add(parameter.name);
  for (const Symbol& name : bound.in_order()) {
    (globals.contains(name) || nonlocals.contains(name) ? outer : locals).add(name);
  }
}

}  // namespace rl
