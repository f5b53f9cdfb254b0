#include "script/generators.h"

#include "base/error.h"
#include "runtime/protocol.h"
#include "script/scopes.h"
#include "script/syntax_builder.h"

namespace rl {
namespace {

using Kind = Stmt::Kind;

constexpr std::string_view kThrownParameter = "thrown__";

// Rewrites a generator's body as a state machine. The IR has no goto, so a step resumes by running from the top and
// skipping statements. The yields are numbered from 1 in source order. The state is the number of the yield to resume
// at, or 0 while running normally. Slightly simplified, `a(); yield x; b()` becomes
//
//   if state == 0: a()
//   if state <= 1:
//       if state == 0: state = 1; return (x,)
//       state = 0
//   if state == 0: b()
class Stepper {
 public:
  explicit Stepper(Span span) : state_(SyntaxBuilder{span}.hidden("state")) {}

  Suite resumable(const Suite& suite) {
    guard_stack();
    Suite result;
    for (const Stmt& statement : suite) {
      const SyntaxBuilder make{statement.span};
      if (contains_yield({&statement, 1})) {
        Suite steps = resumable(statement);
        result.push_back(make.when(is_within_reach(), std::move(steps)));
      } else {
        result.push_back(make.when(is_running(), {ending(statement)}));
      }
    }
    return result;
  }

  const Expr& state() const { return state_; }

  bool cleans_up = false;

 private:
  Expr state_is(std::string_view symbol, int number) const {
    const SyntaxBuilder make{state_.span};
    return make.compare(state_, symbol, make.literal(number));
  }
  Expr is_running() const { return state_is("==", 0); }
  Expr is_within_reach() const { return state_is("<=", yields_); }

  // Wraps each returned value in a list. A yield returns a tuple, so the caller can tell the two apart.
  static Stmt ending(Stmt statement) {
    guard_stack();
    if (statement.kind == Kind::Return && statement.parts[0]) {
      statement.parts[0] = SyntaxBuilder{statement.span}.node(Expr::Kind::List, {statement.parts[0]});
    }
    for (Suite& suite : statement.suites) {
      for (Stmt& inner : suite) inner = ending(std::move(inner));
    }
    return statement;
  }

  Suite resumable(const Stmt& statement) {
    switch (statement.kind) {
      case Kind::If:
      case Kind::While: return {branching(statement.kind, statement.parts[0], statement)};
      case Kind::For: return for_loop(statement);
      case Kind::Try: return try_statement(statement);
      case Kind::Expression:
      case Kind::Assign:
      case Kind::Annotated:
        if (statement.parts[0].kind == Expr::Kind::Yield) return yield(statement);
        [[fallthrough]];
      default: return {statement};  // lowering refuses its yield
    }
  }

  Stmt branching(Kind kind, Expr condition, const Stmt& statement) {
    const SyntaxBuilder make{statement.span};
    Suite body = resumable(statement.suites[0]);
    condition = make.node(Expr::Kind::Conditional, {is_running(), std::move(condition), is_within_reach()});
    return make.statement(kind, {std::move(condition)}, {std::move(body), resumable(statement.suites[1])});
  }

  Suite for_loop(Stmt statement) {
    const SyntaxBuilder make{statement.span};
    const Expr iterator = make.hidden("iterator");
    const Expr item = make.hidden("item");
    statement.suites[0].insert(statement.suites[0].begin(), make.assign(statement.parts[0], item));
    // The iterator itself is the sentinel for the end.
    const Expr next = make.node(Expr::Kind::Walrus, {make.call("prim::next_or_self", {iterator})}, item.name);
    return {make.when(is_running(), {make.assign(iterator, make.call("prim::iter", {statement.parts[1]}))}),
            branching(Kind::While, make.compare(next, "is not", iterator), statement),
            make.assign(iterator, make.literal({}))};
  }

  // To resume inside a handler, the body raises the caught exception again.
  Suite try_statement(Stmt statement) {
    const SyntaxBuilder make{statement.span};
    const Expr caught = make.hidden("caught");
    cleans_up = true;
    Suite& body = statement.suites[0];
    body = resumable(body);
    const Expr is_past_body = state_is(">", yields_);
    for (Stmt& handler : statement.suites[1]) {
      if (!handler.name) handler.name = caught.name;
      handler.suites[0].insert(handler.suites[0].begin(), make.assign(caught, make.name(handler.name)));
      handler.suites[0] = resumable(handler.suites[0]);
    }
    if (!statement.suites[1].empty()) {
      body.push_back(make.when(make.node(Expr::Kind::And, {is_past_body, is_within_reach()}),
                               {make.statement(Kind::Raise, {caught})}));
    }
    statement.suites[2] = resumable(statement.suites[2]);
    Suite& cleanup = statement.suites[3];
    if (!cleanup.empty()) cleanup = {ending(make.when(is_running(), std::move(cleanup)))};
    return {std::move(statement)};
  }

  Suite yield(Stmt statement) {
    const SyntaxBuilder make{statement.parts[0].span};
    const Expr yielded = statement.parts[0].parts[0];
    if (statement.parts[0].name == "from") return yield_from(std::move(statement));
    const Expr thrown = make.name(Symbol(kThrownParameter));
    statement.parts[0] = make.name(Symbol(kSentParameter));
    return {make.when(is_running(), suspend(make, yielded ? yielded : make.literal({}))),
            make.assign(state_, make.literal(0)),
            make.when(make.compare(thrown, "is not", make.literal({})), {make.statement(Kind::Raise, {thrown})}),
            std::move(statement)};
  }

  // Each step takes one item from the source, and resumes here until the source is exhausted.
  Suite yield_from(Stmt statement) {
    const SyntaxBuilder make{statement.parts[0].span};
    const Expr source = make.hidden("source");
    const Expr iterator = make.hidden("iterator");
    const Expr item = make.hidden("item");
    const Expr sent = make.name(Symbol(kSentParameter));
    const Expr thrown = make.name(Symbol(kThrownParameter));
    const Expr none = make.literal({});
    // The iterator itself is the sentinel for the end.
    const Stmt take_next = make.assign(item, make.call("prim::next_or_self", {iterator}));
    const Stmt pass_on = make.assign(item, make.call("prim::delegate", {source, iterator, sent, thrown}));
    const Expr is_plain =
        make.node(Expr::Kind::And, {make.compare(sent, "is", none), make.compare(thrown, "is", none)});
    Suite steps{make.when(is_running(),
                          {make.assign(source, statement.parts[0].parts[0]),
                           make.assign(iterator, make.call("prim::iter", {source})), take_next},
                          {make.assign(state_, make.literal(0)), make.when(is_plain, {take_next}, {pass_on})}),
                make.when(make.compare(item, "is not", iterator), suspend(make, item))};
    if (statement.kind != Kind::Expression) {
      statement.parts[0] = make.call("prim::delegate_result", {source});
      steps.push_back(std::move(statement));
    }
    for (const Expr& variable : {source, iterator, item}) steps.push_back(make.assign(variable, none));
    return steps;
  }

  Suite suspend(const SyntaxBuilder& make, const Expr& yielded) {
    const Expr result = make.hidden("result");
    return {make.assign(result, make.node(Expr::Kind::Tuple, {yielded})), make.assign(state_, make.literal(++yields_)),
            make.statement(Kind::Return, {result})};
  }

  Expr state_;
  int yields_ = 0;
};

}  // namespace

// A step is not a generator: any yield left in it is one that could not be rewritten, and lowering will refuse it.
bool is_generator(const FunctionSyntax& function) {
  return contains_yield(function.body) &&
         (function.parameters.empty() || function.parameters[0].name != kSentParameter);
}

void rewrite_generator(FunctionSyntax& function) {
  const SyntaxBuilder make{function.span};
  Stepper stepper(function.span);
  function.body = stepper.resumable(function.body);
  function.returns = {};

  Suite outer{make.assign(stepper.state(), make.literal(0))};
  Stmt shared = make.statement(Kind::Nonlocal, {});
  const Scope scope(function);
  for (const Symbol& name : scope.locals.in_order()) {
    outer.push_back(make.declare(name));
    shared.parts.push_back(make.name(name));
  }
  const auto step = std::make_shared<FunctionSyntax>(function.source, function.span, function.name);
  for (const std::string_view name : {kSentParameter, kThrownParameter}) {
    step->parameters.push_back({Symbol(name), Parameter::Kind::Normal, {}, {}});
  }
  step->body = std::move(function.body);
  step->body.insert(step->body.begin(), std::move(shared));
  const Expr closure{.kind = Expr::Kind::Lambda, .span = function.span, .function = step};
  outer.push_back(
      make.statement(Kind::Return, {make.call("prim::generator", {closure, make.literal(stepper.cleans_up)})}));
  function.body = std::move(outer);
}

}  // namespace rl
