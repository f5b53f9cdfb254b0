#include "export/typed_ir.h"

#include "export/script_types.h"

namespace rl::typed {
namespace {

constexpr int kDeepestBlock = 100;

}  // namespace

Expr variable(std::string name) { return {.kind = Expr::Kind::Variable, .name = std::move(name)}; }

Expr literal(const Value& value) {
  if (value.member() && value.is_number()) return literal(value.as_scalar());
  if (value.kind() == Value::Kind::DType) return literal(static_cast<int64_t>(value.as_any_dtype()));
  if (value.kind() == Value::Kind::Device) return call("aten::device", {literal(to_text(value.as_device()))});
  return {.kind = Expr::Kind::Literal, .value = value};
}

Expr call(std::string op, std::vector<Expr> arguments) {
  return {Expr::Kind::Call, std::move(arguments), std::move(op)};
}

Expr attribute(Expr object, Symbol name) { return {Expr::Kind::Attribute, {std::move(object)}, name.text()}; }

Stmt& Block::add(Stmt statement) {
  statement.site = CallFrame::user_site();
  return statements_.emplace_back(std::move(statement));
}

void Block::assign(Expr target, Expr value) { add({Stmt::Kind::Assign, {std::move(target)}, {std::move(value)}}); }

void Block::evaluate(Expr value) { add({Stmt::Kind::Evaluate, {}, {std::move(value)}}); }

void Block::splice(Block& other) {
  for (Stmt& statement : other.statements_) statements_.push_back(std::move(statement));
  other.statements_.clear();
}

void Block::drop_trailing_unreachable() {
  if (!statements_.empty() && statements_.back().kind == Stmt::Kind::Unreachable) statements_.pop_back();
}

void check_nesting(const Block& block, int depth) {
  if (depth > kDeepestBlock) obstruct("its branches nest too deeply");
  for (const Stmt& statement : block.statements()) {
    if (statement.body) check_nesting(*statement.body, depth + 1);
    if (statement.else_body) check_nesting(*statement.else_body, depth + 1);
  }
}

}  // namespace rl::typed
