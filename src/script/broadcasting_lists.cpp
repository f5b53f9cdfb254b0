#include "script/broadcasting_lists.h"

#include <unordered_map>

#include "runtime/protocol.h"
#include "script/syntax_builder.h"

namespace rl {
namespace {

using Kind = Expr::Kind;

// The builtins whose first argument cannot be a number.
constexpr std::string_view kTakeSequences[] = {
    "aten::len", "aten::list", "prim::tuple",  "prim::enumerate", "prim::reversed",
    "prim::sum", "math::prod", "prim::sorted", "prim::sum_3_12",  "prim::sum_3_14",
};

// The N of `BroadcastingListN[...]`, which may be optional, or else 0.
size_t repeats_of(const Expr& annotation) {
  guard_stack();
  if (annotation.kind == Kind::Binary) {
    return std::max(repeats_of(annotation.parts[0]), repeats_of(annotation.parts[1]));
  }
  if (annotation.kind != Kind::Subscript) return 0;
  const std::string name = dotted_name(annotation.parts[0]);
  if (name.ends_with("Optional")) return repeats_of(annotation.parts[1]);
  for (size_t count = 1; count <= 6; ++count) {
    if (name.ends_with(format("BroadcastingList{}", count))) return count;
  }
  return 0;
}

struct Repeater {
  void visit(Suite& suite) const {
    guard_stack();
    for (Stmt& statement : suite) {
      // In a `try`, the error may be how the code finds out that it has a number.
      if (statement.kind == Stmt::Kind::Class || statement.kind == Stmt::Kind::Try) continue;
      std::vector<Expr>& parts = statement.parts;
      for (size_t i = 0; i < parts.size(); ++i) {
        visit(parts[i],
              (statement.kind == Stmt::Kind::Assign && i > 0) || (statement.kind == Stmt::Kind::For && i == 0));
      }
      if (statement.kind == Stmt::Kind::For) repeat(parts[1]);
      const bool assigns_once = statement.kind == Stmt::Kind::Assign && parts.size() == 2;
      if (assigns_once && (parts[1].kind == Kind::Tuple || parts[1].kind == Kind::List)) repeat(parts[0]);
      for (Suite& inner : statement.suites) visit(inner);
    }
  }

  void visit(Expr& expr, bool is_target) const {
    guard_stack();
    for (size_t i = 0; i < expr.parts.size(); ++i) {
      visit(expr.parts[i], expr.kind == Kind::Clause ? i == 0 : is_target && expr.kind != Kind::Subscript);
    }
    if (is_target) return;
    if (expr.kind == Kind::Subscript || expr.kind == Kind::Starred) repeat(expr.parts[0]);
    if (expr.kind == Kind::Clause) repeat(expr.parts[1]);
    if (expr.kind != Kind::Call || expr.parts.size() < 2) return;
    const std::optional<Meaning> callee = resolve(expr.parts[0]);
    const std::string name = callee && callee->op ? callee->op->name().text() : "";
    if (std::ranges::count(kTakeSequences, name) > 0) repeat(expr.parts[1]);
    for (size_t i = 1; name == "prim::zip" && i < expr.parts.size(); ++i) repeat(expr.parts[i]);
  }

  // `size` becomes `[size, size] if isinstance(size, (int, float)) else size`.
  void repeat(Expr& operand) const {
    const auto count = operand.kind == Kind::Name ? counts.find(operand.name) : counts.end();
    if (count == counts.end()) return;
    const SyntaxBuilder make{operand.span};
    const Expr numbers = make.node(Kind::Tuple, {make.builtin("aten::Int"), make.builtin("aten::Float")});
    operand = make.node(Kind::Conditional, {make.call("prim::isinstance", {operand, numbers}),
                                            make.node(Kind::List, std::vector(count->second, operand)), operand});
  }

  const Resolver& resolve;
  std::unordered_map<Symbol, size_t> counts = {};
};

}  // namespace

void repeat_broadcast_numbers(FunctionSyntax& function, const Resolver& resolve) {
  Repeater repeater{resolve};
  for (const ParameterSyntax& parameter : function.parameters) {
    if (const size_t count = repeats_of(parameter.annotation)) repeater.counts[parameter.name] = count;
  }
  if (!repeater.counts.empty()) repeater.visit(function.body);
}

}  // namespace rl
