#include "export/translator/branches.h"

#include <algorithm>

namespace rl::translation {

using typed::Expr;
using typed::Stmt;

Exits Branches::branch(const Value& condition, const Path& if_true, const Path& if_false) {
  const auto* unknown = condition.object_as<Residual>();
  if (!unknown) return (condition.as_bool() ? if_true : if_false)();
  Builder& builder = context_.builder;
  const InsertionPoint start = builder.here();
  // Both are indexed by the condition's value.
  std::unique_ptr<typed::Block> arms[2];
  Exits exits[2];
  for (const bool holds : {true, false}) {
    arms[holds] = std::make_unique<typed::Block>();
    builder.move_to(builder.start_of(*arms[holds], start));
    builder.refine(condition, holds);
    if (!unknown->tested.is_none()) builder.refine(unknown->tested, narrow(unknown->tested, unknown->narrowed[holds]));
    try {
      exits[holds] = (holds ? if_true : if_false)();
    } catch (const DeadEnd&) {  // NOLINT(bugprone-empty-catch): the path has no exit
    }
  }
  if (exits[false].empty() == exits[true].empty()) {
    start.block->add({Stmt::Kind::If, {}, {unknown->code}, std::move(arms[true]), std::move(arms[false])});
    std::ranges::move(exits[false], std::back_inserter(exits[true]));
    return std::move(exits[true]);
  }
  // One arm always raises. The other goes after the `if`, so that a series of checks does not nest.
  const bool survivor = exits[false].empty();
  arms[!survivor]->drop_trailing_unreachable();
  const Expr fails = survivor ? typed::call("aten::__not__", {unknown->code}) : unknown->code;
  start.block->add({Stmt::Kind::If, {}, {fails}, std::move(arms[!survivor])});
  start.block->splice(*arms[survivor]);
  for (Exit& exit : exits[survivor]) {
    if (exit.point.block == arms[survivor].get()) exit.point.block = start.block;
    std::erase_if(exit.point.refinements, [&](const auto& refinement) { return refinement.first.is(condition); });
  }
  return std::move(exits[survivor]);
}

Value Branches::split(const Value& value, const std::function<Value(const Value&)>& on_option) {
  Builder& builder = context_.builder;
  const auto* choice = value.object_as<Choice>();
  const auto* unknown = value.object_as<Residual>();
  std::vector<Type> types = choice ? std::vector<Type>() : options_of(unknown->type);
  // A union has None last. It goes first here, since it is the cheapest to test for.
  std::ranges::reverse(types);
  const size_t count = choice ? choice->options.size() : types.size();
  const auto test_for = [&](size_t index) {
    if (choice) return typed::call("aten::eq", {choice->selector, typed::literal(static_cast<int64_t>(index))});
    if (types[index].kind == Kind::None) return typed::call("aten::__is__", {unknown->code, typed::literal({})});
    return builder.with_types(Expr::Kind::IsInstance, {types[index]}, {unknown->code});
  };
  const size_t call_path = context_.point.call_path;
  const std::function<Exits(size_t)> from = [&](size_t index) {
    context_.point.call_path = call_path + index;
    const Path take = [&] {
      return run_option(choice ? choice->options[index] : narrow(value, types[index]), on_option);
    };
    if (index + 1 == count) return take();
    return branch(builder.emit(test_for(index), Kind::Bool), take, [&] { return from(index + 1); });
  };
  const InsertionPoint start = builder.here();
  Exits exits = from(0);
  context_.point.call_path = call_path;
  return joins_.resume_with_result(start, std::move(exits), Op::Yield);
}

Exits Branches::run_option(const Value& option, const std::function<Value(const Value&)>& on_option) {
  const int variables = context_.builder.variable_count();
  try {
    Value result = on_option(option);
    return {{Op::Yield, context_.builder.here(), {std::move(result)}}};
  } catch (const Error& error) {
    if (variables != context_.builder.variable_count() || error.is_external()) throw;
    raise_foreseen(error);
  }
}

Value Branches::call(const Value& callee, Arguments arguments) {
  if (!callee.object_as<Choice>()) return rl::call(callee, arguments);
  return split(callee, [&](const Value& option) {
    // A call may consume its arguments.
    Values values(arguments.values.begin(), arguments.values.end());
    return call(option, {values, arguments.keywords});
  });
}

// The cast gets no variable. It is repeated at each use, which makes it valid in any block.
Value Branches::narrow(const Value& value, const Type& type) {
  const Residual& wide = *value.object_as<Residual>();
  Value result = context_.builder.residual(context_.builder.cast(type, wide.code), type);
  if (auto* narrower = result.object_as<Residual>()) {
    narrower->allocation_sites = wide.allocation_sites;
    narrower->alias_of = wide.alias_of;
    narrower->is_rough = wide.is_rough;
  }
  return result;
}

void Branches::raise(std::string_view kind, const Value& message) {
  const Expr text = lifter_.lift(message, Kind::Str, {.takes_rough_text = true});
  const std::string name = format("builtins.{}", is_builtin_error(kind) ? kind : kRuntimeError);
  context_.builder.block().evaluate(typed::call("prim::RaiseException", {text, typed::literal(name)}));
  context_.builder.block().add({Stmt::Kind::Unreachable});
  throw DeadEnd();
}

void Branches::raise_foreseen(const Error& error) {
  // The error may be due to a stand-in that lacks what the real value has, so the original might not raise it.
  if (error.type != kUnsupported && !CallFrame::user_site()->source->library) context_.exactness.mark_inexact();
  raise(error.type, error.message);
}

}  // namespace rl::translation
