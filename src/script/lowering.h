#pragma once

#include <functional>
#include <optional>
#include <unordered_map>

#include "script/namespace.h"
#include "script/scopes.h"

namespace rl {

// Builds one function's SSA in a single pass over its syntax. The Environment maps each variable to its current value,
// and a variable that a branch or a loop assigns becomes an output of that instruction:
//
//   if c:          %y2 = If(%c)
//       y = f(y)     block0: %y1 = CallFunction(%f, %y); Yield(%y1)
//                    block1: Yield(%y)
//
// lowering.cpp has variables and control flow. Statements and expressions have a file each.
class Lowering {
 public:
  Lowering(const FunctionSyntax& syntax, Namespace& globals, Dialect dialect, Lowering* enclosing = nullptr);

  Function run();

 private:
  struct Variable {
    Var var;
    bool may_be_unbound = false;
  };
  // Ordered by first assignment.
  using Environment = std::vector<std::pair<Symbol, Variable>>;
  struct Loop {
    std::vector<Symbol> carried;
    const Expr* condition;  // of a `while`
    Symbol finished;        // a flag that `break` clears, if the loop has an `else`
  };
  // A callback that lowers one arm of a branch, and returns the values of the arm if it is an expression.
  using Part = std::function<Vars()>;

  // Instructions
  Instruction& emit(Op op, Span span, Vars inputs = {}, size_t outputs = 1);
  Var constant(Value value, Span span);
  Var apply(std::string_view op, Vars inputs, Span span);
  Var unsupported(const std::string& message, Span span);
  std::optional<bool> known_truth(Var var) const;
  bool reachable() const;

  // Variables
  Symbol scoped(Symbol name) const;
  Variable* find_variable(Symbol name);
  void add_variable(Symbol name, Variable variable);
  std::optional<Var> find_cell(Symbol name);
  bool is_local(Symbol name);
  // Whether it is a global or nonlocal of the host's that this function assigns.
  bool is_hosts_variable(Symbol name);
  void declare_cell(Symbol name);
  Var read(Symbol name, Span span);
  void write(Symbol name, Var value, Span span);
  // Records, on the instruction that has just computed the value, which variable it is assigned to (ir/lifetimes.h).
  void name_value(Var value, Symbol name);
  void leave_unbound(const Names& names, Span span);

  // Control flow
  Block build_block(const std::function<void()>& fill, Vars parameters = {});
  // Adds an instruction that runs one of the parts, and merges the variables that they assign.
  Vars merge(Op op, Span span, Vars inputs, std::span<const Part> parts);
  Vars branch(Var condition, Span span, const Part& if_true, const Part& if_false);
  void loop(Op op, Span span, Var control, const Names& assigned, Loop frame, const std::function<void(Var)>& body);
  void end_iteration(Op op, Span span);
  void leave_unless(Var condition, Op exit, Span span);
  void finish(Span span, std::optional<Var> result);
  void guard_bound_names();

  // Statements
  void lower(const Suite& suite);
  void lower(const Stmt& statement);
  void assign(const Expr& target, Var value);
  void name_items(const Expr& target, Var value);
  void augmented_assign(const Stmt& statement);
  void import(const Expr& name);
  void remove(const Expr& target);
  void if_statement(const Stmt& statement);
  void loop_statement(const Stmt& statement);
  void protect(Span span, const std::function<void()>& body, const std::function<void(Var)>& cleanup);
  void with_statement(const Stmt& statement);
  void try_statement(const Stmt& statement);
  void handle(std::span<const Stmt> handlers, Var exception, Span span);

  // Expressions
  Var lower(const Expr& expr);
  Var lower_or_none(const Expr& expr, Span span);
  std::optional<Meaning> resolve(const Expr& expr);
  Var value_of(const Meaning& meaning, const Expr& expr);
  Symbol attribute_name(const Expr& attribute);
  Var get_attribute(Var object, const Expr& attribute);
  Var operate(std::string_view symbol, Var left, Var right, Span span, bool in_place = false);
  Var negate(Var value, Span span);
  Var compare(Var left, std::span<const Expr> links);
  Var short_circuit(const Expr& expr);
  Var sequence(std::span<const Expr> items, std::string_view constructor, Span span);
  Var dictionary(std::span<const Expr> entries, Span span);
  // `consumer` is the builtin that a generator expression is passed to, if it is one that may stop early.
  Var comprehension(const Expr& expr, Symbol consumer = {});
  void clauses(const Expr& expr, size_t index, Var iterable, Var result, Symbol consumer);
  Var closure(const FunctionSyntax& syntax);
  Var call(const Expr& expr);
  Var class_test(const Expr& type);
  // TorchScript needs the annotated type of `tensor.tolist()`, and of an archive's list and dict displays. If one of
  // those has just computed `value`, the annotation is attached to its instruction.
  Var state_type(Var value, const Expr& annotation);
  std::optional<Var> special_form(const Operator& op, const Expr& expr);

  const FunctionSyntax* syntax_;  // as it was given, or `simplified_`
  FunctionSyntax simplified_;
  Namespace& globals_;
  Dialect dialect_;
  Lowering* enclosing_;
  Scope scope_;
  Function function_;
  Block* block_ = nullptr;
  Environment environment_;
  std::unordered_map<Symbol, size_t> likely_places_;  // a hint for each name's index in `environment_`
  std::unordered_map<Symbol, Var> cells_;
  std::unordered_map<Symbol, int> variable_numbers_;
  std::unordered_map<Symbol, Meaning> imports_;
  Names late_imports_;  // those that are variables
  std::unordered_map<Var, bool> known_truths_;
  std::vector<std::pair<Symbol, Symbol>> renamed_;  // the targets of the comprehensions that we are in
  std::vector<Loop> loops_;
  Vars handled_exceptions_;
  Vars captured_;  // the enclosing function's cells, in the order of our parameters for them
  Vars capture_parameters_;
  std::span<const Expr> named_results_;
  int hidden_names_ = 0;
  bool binds_names_ = false;  // whether the code relies on what a global name means now
};

}  // namespace rl
