#include "export/translator/loop_writer.h"

#include <algorithm>

namespace rl::translation {
namespace {

using typed::Expr;
using typed::Stmt;

constexpr int kMostTries = 32;

}  // namespace

Exits LoopWriter::write(const Value& control, Values initial) {
  const std::function<Value()> next_item = loop_.is_for ? start_iteration(control) : nullptr;
  if (!loop_.is_for) initial.insert(initial.begin(), control);
  const InsertionPoint start = builder_.here();
  slots_ = initial;
  std::unique_ptr<typed::Block> body;
  Exits exits;
  for (int tries = 0; has_changed_; ++tries) {
    if (tries == kMostTries) obstruct("the type of a variable keeps growing in this loop");
    has_changed_ = false;
    body = std::make_unique<typed::Block>();
    builder_.move_to(builder_.start_of(*body, start));
    exits = try_body(next_item);
  }
  const bool is_endless = !loop_.is_for && slots_[0].is(true) && std::ranges::count(exits, Op::Break, &Exit::kind) == 0;

  builder_.move_to(start);
  assign_slots(initial);
  Exits returns = close_exits(exits);
  const Path go_on = [&] { return Exits{{Op::Yield, builder_.here(), carried()}}; };
  if (returns.empty()) {
    builder_.move_to(start);
    add_loop(std::move(body));
    return go_on();
  }
  // A return sets a flag and breaks. The flag is tested after the loop.
  const Expr has_returned = builder_.new_variable();
  start.block->assign(has_returned, typed::literal(false));
  const Values results = parts_.joins.merge(returns, {&start.block, 1});
  for (const Exit& exit : returns) {
    exit.point.block->assign(has_returned, typed::literal(true));
    exit.point.block->add({Stmt::Kind::Break});
  }
  builder_.move_to(start);
  add_loop(std::move(body));
  const Path leave = [&] { return Exits{{Op::Return, builder_.here(), results}}; };
  return is_endless ? leave() : parts_.branches.branch(builder_.residual(has_returned, Kind::Bool), leave, go_on);
}

// Sets the header of a For. The result writes the code that begins a round, and gives the round's item.
std::function<Value()> LoopWriter::start_iteration(const Value& iterable) {
  const Expr counter = builder_.new_variable();
  const Value index = builder_.residual(counter, Kind::Int);
  if (iterable.kind() == Value::Kind::Range) {
    const Range& range = iterable.as_range();
    header_ = {Stmt::Kind::For,
               {counter},
               {typed::literal(range.start), typed::literal(range.stop), typed::literal(range.step)}};
    return [index] { return Value(index); };
  }
  // A list may grow during its loop, so its length is read in each round.
  if (const auto* list = iterable.object_as<Residual>(); list && list->type.kind == Kind::List) {
    builder_.block().assign(counter, typed::literal(0));
    header_.values = {typed::call("aten::lt", {counter, typed::call("aten::len", {list->code})})};
    return [this, list, counter] {
      Value item = builder_.emit({Expr::Kind::ListItem, {list->code, counter}}, settled(list->type.items[0]));
      builder_.block().assign(counter, typed::call("aten::add", {counter, typed::literal(1)}));
      return item;
    };
  }
  // The prelude gives the length, and a function from an index to an item.
  const Value view = parts_.stand_ins.call_prelude("view_of", {iterable});
  header_ = {Stmt::Kind::For, {counter}, {parts_.lifter.lift(view.items()[0], Kind::Int)}};
  return [view, index] { return call(view.items()[1], Values{index}); };
}

Exits LoopWriter::try_body(const std::function<Value()>& next_item) {
  Values parameters = carried();
  try {
    if (loop_.is_for) parameters.insert(parameters.begin(), next_item());
  } catch (const DeadEnd&) {
    return {};
  }
  Exits exits = loop_.run_body(std::move(parameters));
  for (Exit& exit : exits) {
    if (exit.kind == Op::Return) continue;
    if (!loop_.is_for && exit.kind != Op::Break) {
      builder_.move_to(exit.point);
      exit.values[0] = parts_.dispatcher.truth_of(exit.values[0]);
      exit.point = builder_.here();
    }
    // A Break has no condition.
    const size_t first = slots_.size() - exit.values.size();
    for (size_t i = 0; i < exit.values.size(); ++i) slots_[first + i] = generalize(slots_[first + i], exit.values[i]);
  }
  return exits;
}

// A slot that can hold the value too. It has variables wherever the two differ.
Value LoopWriter::generalize(const Value& slot, const Value& value) {
  if (slot.is(value)) return slot;
  if (are_matching_tuples(slot, value)) {
    Values items;
    for (size_t i = 0; i < slot.items().size(); ++i) items.push_back(generalize(slot.items()[i], value.items()[i]));
    return Value::tuple(std::move(items), slot.as_tuple().type);
  }
  const Type before = script_type_of(bound_or_none(slot));
  const Type type = widen(before, script_type_of(bound_or_none(value)));
  const auto variable = make_ref<Residual>(builder_.new_variable(), type);
  for (const Value* part : {&slot, &value}) {
    const auto* source = part->object_as<Residual>();
    variable->may_be_unbound |= is_unbound(*part) || (source && source->may_be_unbound);
    if (source) std::ranges::copy(source->allocation_sites, std::back_inserter(variable->allocation_sites));
  }
  if (variables_.contains(slot.identity()) && type == before) {
    slot.object_as<Residual>()->allocation_sites = variable->allocation_sites;
    return slot;
  }
  has_changed_ = true;
  // The translator holds a tuple item by item, so one variable cannot stand for it.
  if (type.kind == Kind::Tuple) obstruct("a variable holds different kinds of tuple in this loop");
  return variables_[variable.get()] = variable;
}

// Ends the paths that go round again or break. Gives the others, which return.
Exits LoopWriter::close_exits(Exits& exits) {
  Exits returns;
  for (Exit& exit : exits) {
    if (exit.kind == Op::Return) {
      returns.push_back(std::move(exit));
      continue;
    }
    builder_.move_to(exit.point);
    assign_slots(exit.values);
    if (exit.kind == Op::Break) builder_.block().add({Stmt::Kind::Break});
  }
  return returns;
}

// It is one statement, since a new value may be the old value of another slot.
void LoopWriter::assign_slots(const Values& values) {
  Stmt assignment{Stmt::Kind::Assign};
  const size_t first = slots_.size() - values.size();
  for (size_t i = 0; i < values.size(); ++i) add_assignments(slots_[first + i], values[i], assignment);
  if (!assignment.targets.empty()) builder_.block().add(std::move(assignment));
}

void LoopWriter::add_assignments(const Value& slot, const Value& value, Stmt& assignment) {
  if (slot.is(value)) return;
  if (variables_.contains(slot.identity())) {
    const Residual& variable = *slot.object_as<Residual>();
    assignment.targets.push_back(variable.code);
    assignment.values.push_back(parts_.lifter.lift(bound_or_none(value), variable.type, {.escapes = true}));
    return;
  }
  for (size_t i = 0; i < slot.items().size(); ++i) add_assignments(slot.items()[i], value.items()[i], assignment);
}

void LoopWriter::add_loop(std::unique_ptr<typed::Block> body) {
  if (!loop_.is_for) header_.values = {parts_.lifter.lift(slots_[0])};
  header_.body = std::move(body);
  builder_.block().add(std::move(header_));
}

}  // namespace rl::translation
