#pragma once

#include <unordered_set>

#include "script/syntax.h"

// Which names a piece of syntax binds and shares.
namespace rl {

// A set that keeps the order of insertion, so that lowering is deterministic.
class Names {
 public:
  void add(Symbol name);
  bool contains(Symbol name) const { return members_.contains(name); }
  const std::vector<Symbol>& in_order() const { return order_; }

 private:
  std::vector<Symbol> order_;
  std::unordered_set<Symbol> members_;
};

void add_target_names(const Expr& target, Names& names);
// Nested functions and the targets of comprehensions have scopes of their own, and are left out.
void add_bound_names(const Expr& expr, Names& names);
void add_bound_names(const Stmt& statement, Names& names);
void add_bound_names(const Suite& suite, Names& names);

bool contains_statement(const Suite& suite, Stmt::Kind kind);
bool contains_yield(std::span<const Stmt> statements);

struct Scope {
  explicit Scope(const FunctionSyntax& function);

  Names locals;
  Names globals;  // declared so
  Names outer;    // assigned here, and declared global or nonlocal
  // Names that live in cells, not in SSA values: a nested function uses them, a `try` assigns them, `del` deletes them,
  // or they hold an iterator that is later set to None.
  Names shared;
  bool returns_value = false;
};

}  // namespace rl
