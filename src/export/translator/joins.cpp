#include "export/translator/joins.h"

#include <algorithm>

namespace rl::translation {
namespace {

using typed::Block;
using typed::Expr;

Expr index_literal(size_t index) { return typed::literal(static_cast<int64_t>(index)); }

bool are_identical(const Value& a, const Value& b) {
  return a.is(b) || (a.is_str() && b.is_str() && a.as_str() == b.as_str());
}

// Whether the value is valid outside the branch that produced it, because it refers to none of the branch's variables.
bool is_path_independent(const Value& value) {
  if (const auto* object = value.object_as<ObjectStandIn>()) return object->allocation_key == 0;
  if (const auto* function = value.object_as<FunctionStandIn>()) return function->captures.empty();
  if (const auto* bound = value.object_as<BoundMethod>()) return is_path_independent(bound->receiver);
  if (value.is_tuple()) return std::ranges::all_of(value.items(), is_path_independent);
  return value.is_immutable() || is_unbound(value);
}

}  // namespace

std::optional<Values> Joins::resume(const InsertionPoint& start, Exits& exits, Op kind) {
  const auto count = std::ranges::count(exits, kind, &Exit::kind);
  if (count == 0) return std::nullopt;
  if (count > 1) regroup(start, exits);
  const auto own = std::ranges::find(exits, kind, &Exit::kind);
  Exit exit = std::move(*own);
  exits.erase(own);
  context_.builder.move_to(std::move(exit.point));
  if (exits.empty()) context_.builder.merge_regions_into(start.region);
  return std::move(exit.values);
}

Value Joins::resume_with_result(const InsertionPoint& start, Exits exits, Op kind) {
  std::optional<Values> results = resume(start, exits, kind);
  if (!results) throw DeadEnd();
  return std::move(results->front());
}

void Joins::regroup(const InsertionPoint& start, Exits& exits) {
  Builder& builder = context_.builder;
  std::ranges::stable_sort(exits, {}, &Exit::kind);
  std::optional<Expr> flag;
  if (exits.front().kind != exits.back().kind) flag = builder.new_variable();
  Exits groups;
  for (auto first = exits.begin(), last = first; first != exits.end(); first = last) {
    std::vector<Block*> bypasses;
    for (const Exit& exit : exits) {
      if (exit.kind != first->kind) bypasses.push_back(exit.point.block);
    }
    for (; last != exits.end() && last->kind == first->kind; ++last) {
      if (flag) last->point.block->assign(*flag, index_literal(groups.size()));
    }
    groups.push_back({first->kind, start, merge({first, last}, bypasses)});
  }
  // A chain of tests on the flag gives each group a block of its own.
  Block* rest = start.block;
  for (size_t i = 0; flag && i < groups.size(); ++i) {
    Block* own = rest;
    if (i + 1 < groups.size()) {
      const Expr test = typed::call("aten::eq", {*flag, index_literal(i)});
      const typed::Stmt& branch =
          rest->add({typed::Stmt::Kind::If, {}, {test}, std::make_unique<Block>(), std::make_unique<Block>()});
      own = branch.body.get();
      rest = branch.else_body.get();
    }
    groups[i].point = builder.start_of(*own, start);
  }
  exits = std::move(groups);
}

Values Joins::merge(std::span<Exit> exits, std::span<Block* const> bypasses) {
  Values merged;
  for (size_t i = 0; i < exits[0].values.size(); ++i) {
    Values options;
    for (const Exit& exit : exits) options.push_back(exit.values[i]);
    merged.push_back(merge(options, exits, bypasses));
  }
  return merged;
}

// `options` has one value for each exit.
Value Joins::merge(const Values& options, std::span<Exit> exits, std::span<Block* const> bypasses) {
  const Value& first = options[0];
  const auto all = [&](const auto& holds) { return std::ranges::all_of(options, holds); };
  // A value that all paths share was defined before they parted.
  const bool covers_all_paths = bypasses.empty() && options.size() > 1;
  if (all([&](const Value& option) { return are_identical(option, first); }) &&
      (covers_all_paths || is_path_independent(first))) {
    return first;
  }
  if (all([&](const Value& option) { return are_matching_tuples(option, first); })) {
    Values items;
    for (size_t i = 0; i < first.items().size(); ++i) {
      Values column;
      for (const Value& option : options) column.push_back(option.items()[i]);
      items.push_back(merge(column, exits, bypasses));
    }
    return Value::tuple(std::move(items), first.as_tuple().type);
  }

  Type type;
  for (const Value& option : options) type = widen(type, script_type_of(bound_or_none(option)));
  const bool has_enum_member = std::ranges::any_of(options, [](const Value& option) { return option.member(); });
  if ((!has_enum_member && is_expressible(type)) || !all(is_path_independent)) {
    return merge_in_variable(options, type, exits, bypasses);
  }
  const Expr selector = context_.builder.new_variable();
  for (size_t i = 0; i < options.size(); ++i) exits[i].point.block->assign(selector, index_literal(i));
  for (Block* block : bypasses) block->assign(selector, index_literal(0));
  return make_ref<Choice>(selector, options);
}

Value Joins::merge_in_variable(const Values& options, const Type& type, std::span<Exit> exits,
                               std::span<Block* const> bypasses) {
  Builder& builder = context_.builder;
  const Expr variable = builder.new_variable();
  const auto result = make_ref<Residual>(variable, type);
  for (size_t i = 0; i < options.size(); ++i) {
    builder.move_to(exits[i].point);
    const Use use{.escapes = true, .takes_rough_text = true};
    builder.block().assign(variable, lifter_.lift(bound_or_none(options[i]), type, use));
    result->may_be_unbound |= is_unbound(options[i]);
    if (const auto* source = options[i].object_as<Residual>()) {
      result->is_rough |= source->is_rough;
      result->may_be_unbound |= source->may_be_unbound;
      std::ranges::copy(source->allocation_sites, std::back_inserter(result->allocation_sites));
    }
  }
  for (Block* block : bypasses) block->assign(variable, builder.with_types(Expr::Kind::Uninitialized, {type}));
  return type.kind == Kind::Tuple ? builder.residual(variable, type) : Value(result);
}

}  // namespace rl::translation
