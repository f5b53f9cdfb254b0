#include "script/simplify.h"

#include "runtime/protocol.h"
#include "script/broadcasting_lists.h"
#include "script/generators.h"
#include "script/scopes.h"
#include "script/syntax_builder.h"

namespace rl {
namespace {

// Calls that consume a generator expression at once, so that a plain loop can replace it.
constexpr std::string_view kConsumers[] = {
    "prim::sum",    "prim::min",      "prim::max",      "prim::any",         "prim::all",       "prim::next",
    "prim::sorted", "aten::list",     "prim::tuple",    "aten::dict",        "prim::set",       "aten::Size",
    "math::prod",   "prim::sum_3_12", "prim::sum_3_14", "prim::OrderedDict", "prim::frozenset",
};
constexpr std::string_view kConsumingMethods[] = {"join", "extend"};

bool is_generator_expression(const Expr& expr) {
  return expr.kind == Expr::Kind::Comprehension && expr.name == "generator";
}

bool returns_nothing(const Function& function) {
  std::unordered_set<Var> falsy;
  bool nothing = true;
  for_each_instruction(function.body, [&](const Instruction& instruction) {
    const Value& constant = instruction.constant;
    if (instruction.op == Op::Constant && (constant.is_none() || constant.is(false))) {
      falsy.insert(instruction.outputs[0]);
    }
    if (instruction.op == Op::Return) nothing &= falsy.contains(instruction.inputs[0]);
  });
  return nothing;
}

class Simplifier {
 public:
  Simplifier(FunctionSyntax& function, const Resolver& resolve) : function_(function), resolve_(resolve) {}

  void run() {
    visit(function_.body);
    const SyntaxBuilder make{function_.span};
    for (const Symbol& name : assigned_inside_.in_order()) function_.body.push_back(make.declare(name));
    if (is_generator(function_)) rewrite_generator(function_);
  }

 private:
  void visit(Suite& suite) {
    guard_stack();
    for (Stmt& statement : suite) {
      if (statement.kind == Stmt::Kind::Class) continue;
      const bool assigns = statement.kind == Stmt::Kind::Assign;
      const bool unpacks = assigns && statement.parts.size() == 2 && statement.parts[1].kind == Expr::Kind::Tuple;
      for (Expr& part : statement.parts) visit(part, unpacks);
      if (assigns && statement.parts[1].kind == Expr::Kind::Name) {
        last_values_[statement.parts[1].name] = &statement.parts[0];
      }
      const bool expands = statement.kind == Stmt::Kind::With &&
                           (contains_yield(statement.suites[0]) || may_suppress(statement.parts[0]));
      for (Suite& inner : statement.suites) visit(inner);
      if (expands) expand_with(statement);
    }
  }

  void visit(Expr& expr, bool is_used_up) {
    guard_stack();
    if (is_generator_expression(expr) && !is_used_up) {
      visit(expr.parts[1].parts[1], false);
      expr = as_generator(expr);
      return;
    }
    for (size_t i = 0; i < expr.parts.size(); ++i) {
      visit(expr.parts[i], expr.kind == Expr::Kind::Starred ||
                               (i == 1 && is_generator_expression(expr.parts[i]) && uses_up_argument(expr)));
    }
  }

  bool uses_up_argument(const Expr& call) const {
    if (call.kind != Expr::Kind::Call) return false;
    const Expr& callee = call.parts[0];
    if (const std::optional<Meaning> meaning = resolve_(callee)) {
      return meaning->op && std::ranges::count(kConsumers, meaning->op->name().text()) > 0;
    }
    return callee.kind == Expr::Kind::Attribute && std::ranges::count(kConsumingMethods, callee.name.text()) > 0;
  }

  // Rewrites a generator expression as the call of a generator function, whose argument is the first iterable.
  Expr as_generator(const Expr& comprehension) {
    const SyntaxBuilder make{comprehension.span};
    const Symbol items("items__");
    Stmt body = make.statement(Stmt::Kind::Expression, {make.node(Expr::Kind::Yield, {comprehension.parts[0]})});
    for (size_t i = comprehension.parts.size(); --i > 0;) {
      const std::vector<Expr>& clause = comprehension.parts[i].parts;
      for (size_t k = clause.size(); --k > 1;) body = make.when(clause[k], {std::move(body)});
      body = SyntaxBuilder{comprehension.parts[i].span}.statement(
          Stmt::Kind::For, {clause[0], i == 1 ? make.name(items) : clause[1]}, {{std::move(body)}, {}});
    }
    Names assigned;
    add_bound_names(comprehension, assigned);
    Stmt shared = make.statement(Stmt::Kind::Nonlocal, {});
    for (const Symbol& name : assigned.in_order()) {
      assigned_inside_.add(name);
      shared.parts.push_back(make.name(name));
    }
    const auto function = std::make_shared<FunctionSyntax>(function_.source, make.span, Symbol("<lambda>"));
    function->parameters.push_back({items, Parameter::Kind::Normal, {}, {}});
    function->body = {std::move(shared), std::move(body)};
    const Expr closure{.kind = Expr::Kind::Lambda, .span = make.span, .function = function};
    return make.node(Expr::Kind::Call, {closure, make.call("prim::iter", {comprehension.parts[1].parts[1]})});
  }

  // Guesses whether the manager's __exit__ may suppress an exception. If not, the `with` is left unexpanded, which
  // needs no cells and can be saved as TorchScript. That form raises if __exit__ does suppress one.
  bool may_suppress(const Expr& manager) const {
    const auto assigned = manager.kind == Expr::Kind::Name ? last_values_.find(manager.name) : last_values_.end();
    const Expr& call = assigned == last_values_.end() ? manager : *assigned->second;
    const std::optional<Meaning> meaning = call.kind == Expr::Kind::Call ? resolve_(call.parts[0]) : std::nullopt;
    if (!meaning || meaning->kind != Meaning::Kind::Variable) return !meaning || !meaning->op;
    try {
      const Value exit = get_attribute(get_attribute(meaning->value, meaning->name), Symbol("__exit__"));
      auto* callable = exit.object_as<Callable>();
      return !callable || !callable->definition() || !returns_nothing(*callable->definition());
    } catch (const Error&) {
      return true;
    }
  }

  void expand_with(Stmt& statement) {
    using Kind = Stmt::Kind;
    const SyntaxBuilder make{statement.span};
    const Expr manager = make.hidden("manager");
    const Expr entered = make.hidden("entered");
    const Expr failed = make.hidden("failed");
    const Expr exception = make.hidden("exception");
    Suite body = std::move(statement.suites[0]);
    if (statement.parts[1]) body.insert(body.begin(), make.assign(statement.parts[1], entered));
    Stmt handler = make.statement(
        Kind::Handler, {{}},
        {{make.assign(failed, make.literal(true)), make.when(make.call("prim::ExitSuppressing", {manager, exception}),
                                                             {}, {make.statement(Kind::Raise, {exception})})}});
    handler.name = exception.name;
    const Stmt exit = make.statement(Kind::Expression, {make.call("prim::Exit", {manager, make.literal({})})});
    statement = make.when(
        make.literal(true),
        {make.assign(manager, statement.parts[0]), make.assign(entered, make.call("prim::Enter", {manager})),
         make.assign(failed, make.literal(false)),
         make.statement(Kind::Try, {}, {std::move(body), {std::move(handler)}, {}, {make.when(failed, {}, {exit})}})});
    last_values_.clear();  // they point into what has moved
  }

  FunctionSyntax& function_;
  const Resolver& resolve_;
  std::unordered_map<Symbol, const Expr*> last_values_;
  Names assigned_inside_;  // by := in a generator expression
};

}  // namespace

FunctionSyntax simplified(FunctionSyntax function, const Resolver& resolve) {
  repeat_broadcast_numbers(function, resolve);
  Simplifier(function, resolve).run();
  return function;
}

}  // namespace rl
