#include "vm/flow.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "runtime/complex_number.h"
#include "runtime/exceptions.h"
#include "runtime/host.h"
#include "runtime/operator.h"
#include "runtime/packed_weights.h"
#include "runtime/protocol.h"
#include "runtime/refusal.h"
#include "runtime/typed_number.h"
#include "vm/copier.h"
#include "vm/history.h"
#include "vm/inspection.h"

namespace rl {
namespace {

constexpr int64_t kMostSteps = 3'000'000;
// Following only what has run is the last resort, and is bounded by that, so it gets this many times as many.
constexpr int64_t kLastResortFactor = 8;
// Freezing gives up sooner, since it can fall back on take_by_name().
constexpr int kShareForFreezing = 6;

constexpr std::string_view kTests[] = {"prim::isinstance", "aten::__is__", "aten::__isnot__", "aten::__not__",
                                       "aten::Bool"};
constexpr std::string_view kTextTests[] = {"aten::eq", "aten::ne", "aten::startswith", "aten::endswith"};

bool is_among(std::span<const std::string_view> names, const Instruction& instruction) {
  return std::ranges::count(names, instruction.target->name().text()) > 0;
}

bool is_test(const Instruction& instruction) {
  return instruction.inputs.size() > instruction.keywords.size() &&
         (is_among(kTests, instruction) || is_among(kTextTests, instruction));
}

uintptr_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

}  // namespace

Flow::Flow(const ReachOptions& options)
    : options_(options), share_(options.has_host ? kShareForFreezing : 1), steps_left_(kMostSteps / share_) {
  origins_ = {{Kind::Unknown}, {Kind::Setting}, {Kind::Slice}, {Kind::Known}};
  if (options.only_what_has_run) steps_left_ *= kLastResortFactor;
}

Reach Flow::run(const Value& root) {
  // Visit 0 represents the user, who holds the root.
  here_.visit = &visits_.emplace_back(0, nullptr, kUnknown);
  const Id start = known(root);
  std::vector<const Visit*> entries;
  if (is_module(start)) {
    show_module(start, "");
    for (const Symbol& name : outline_of(start)->methods) {
      const Symbol whole = name == "forward" && member_of(start, Symbol("__call__")).method ? Symbol("__call__") : name;
      for (const Id method : read({start}, whole)) entries.push_back(&enter_later(method));
    }
  } else {
    escape({start});
  }
  settle();
  for (const Visit* entry : entries) {
    if (!reach_.unavoidable) reach_.unavoidable = unavoidable_in(*entry);
  }
  if (reach_.too_large && options_.has_host) take_by_name();
  if (options_.only_root || reach_.too_large || steps_left_ <= 0) return std::move(reach_);
  is_for_root_ = false;
  for (const Visit* entry : entries) add(results_, entry->result.set);
  std::erase_if(results_, [&](Id id) { return origins_[id].kind != Kind::Instance; });
  steps_left_ = std::min(steps_left_, kMostSteps) + kMostSteps / share_;
  for (const Id subject : std::exchange(waiting_, {})) enter_later(subject);
  settle();
  if (reach_.too_large && options_.has_host) take_by_name();
  // Running out of budget in this second phase is no error: the entry points are complete, and a member that was missed
  // raises only if it is used.
  reach_.too_large.reset();
  return std::move(reach_);
}

// The fallback when freezing runs out of budget. A function that is not copied still runs, through the host, but the
// copy of an object must have every member that may be asked for. So keep, by name alone, the user-defined members and
// any member that a function found so far mentions.
void Flow::take_by_name() {
  std::vector<Symbol> names;
  std::unordered_set<Symbol> mentioned;
  const std::function<void(const Function&)> scan = [&](const Function& function) {
    for_each_instruction(function.body, [&](const Instruction& instruction) {
      if (instruction.function) scan(*instruction.function);
      const bool is_member =
          instruction.op == Op::GetAttr || instruction.op == Op::SetAttr || instruction.op == Op::CallMethod;
      if (is_member && mentioned.insert(instruction.name).second) names.push_back(instruction.name);
    });
  };
  for (const Function* function : functions_) scan(*function);
  std::unordered_map<Id, size_t> names_done;
  for (size_t before = SIZE_MAX; before != names.size();) {
    before = names.size();
    for (Id id = 0; id < std::ssize(origins_); ++id) {
      if (origins_[id].kind == Kind::Known && is_container(id)) values_of(id);
      if (!outline_of(id)) continue;
      checkpoint();
      std::vector<Symbol> wanted = names_done.contains(id) ? std::vector<Symbol>() : names_of(id);
      wanted.insert(wanted.end(), names.begin() + static_cast<ptrdiff_t>(std::exchange(names_done[id], names.size())),
                    names.end());
      for (const Symbol& name : wanted) {
        if (name.text().starts_with("__")) continue;
        Reach::Member& member = member_of(id, name);
        member.is_read = true;
        for (const Ref<Callable>& code : {member.method, member.getter, member.setter}) {
          if (code && code->definition() && functions_.insert(code->definition()).second) scan(*code->definition());
        }
        if (member.data && outline_of(id)->find(name)) known(Value(*member.data));
      }
    }
  }
  reach_.too_large.reset();
  steps_left_ = 0;
}

bool Flow::add(Set& to, const Set& more) {
  if (more.empty() || (more.size() == 1 ? has(to, more[0]) : std::ranges::includes(to, more))) return false;
  if (to.empty() || to.back() < more.front()) {
    to.insert(to.end(), more.begin(), more.end());
    return true;
  }
  Set both;
  std::ranges::set_union(to, more, std::back_inserter(both));
  to = std::move(both);
  return true;
}

bool Flow::has(const Set& set, Id id) { return std::binary_search(set.begin(), set.end(), id); }

Flow::Call Flow::Call::with_first(Set value) const {
  Call longer = *this;
  longer.positional.insert(longer.positional.begin(), std::move(value));
  return longer;
}

Flow::Call Flow::Call::without_first() const {
  Call shorter = *this;
  if (!positional.empty()) shorter.positional.erase(shorter.positional.begin());
  return shorter;
}

Flow::Set Flow::Call::at(size_t place, std::string_view name) const {
  if (place < positional.size()) return positional[place];
  Set values = name.empty() ? more : joined(more, more_named);
  for (const Named& entry : named) {
    if (entry.name == name) add(values, entry.values);
  }
  return values;
}

Flow::Set Flow::Call::all() const {
  Set values = joined(more, more_named);
  for (const Set& argument : positional) add(values, argument);
  for (const Named& entry : named) add(values, entry.values);
  return values;
}

Flow::Id Flow::known(const Value& value) {
  const auto next = static_cast<Id>(origins_.size());
  Origin origin{Kind::Known, value};
  uintptr_t bits = address_of(value.identity());
  if (!number_type(value).empty()) return kUnknown;
  if (value.member()) {
    bits = address_of(value.member());
  } else if (value.is_none()) {
    return kNone;
  } else if (value.is_str()) {
    const auto [entry, is_new] = strings_.try_emplace(value.as_str(), next);
    if (is_new) origins_.push_back(std::move(origin));
    return entry->second;
  } else if (value.is_number()) {
    bits = value.is_float() ? std::bit_cast<uintptr_t>(value.as_float()) : value.as_int();
  } else if (value.is_sequence() || value.is_dict() || value.is_set()) {
    origin.form = value.kind();
    if (value.is_tuple()) origin.length = std::ssize(value.items());
  } else if (value.kind() == Form::Slice) {
    return kSlice;
  } else if (value.kind() != Form::Unbound &&
             (!value.is_object() || is_complex_number(value) || is_foreign_tensor(value) || is_packed(value))) {
    return kUnknown;
  }
  const auto [entry, is_new] =
      interned_.try_emplace({static_cast<uintptr_t>(value.kind()), bits, value.member() != nullptr}, next);
  if (!is_new) return entry->second;
  origins_.push_back(std::move(origin));
  // The caller may pass this enum member as an argument, where it is Unknown, so it must escape.
  if (value.member() || (value.is_object() && is_enum_member(value))) escape({next});
  return next;
}

Flow::Id Flow::intern(Origin origin, size_t tag) {
  const auto [entry, is_new] = interned_.try_emplace(
      {static_cast<uintptr_t>(origin.kind), address_of(origin.value.identity()), static_cast<uintptr_t>(origin.form),
       static_cast<uintptr_t>(origin.length), static_cast<uintptr_t>(origin.first),
       static_cast<uintptr_t>(origin.second), origin.name.hash(), address_of(origin.function), tag,
       static_cast<uintptr_t>(origin.placed)},
      static_cast<Id>(origins_.size()));
  if (is_new) origins_.push_back(std::move(origin));
  return entry->second;
}

Flow::Id Flow::make(Origin origin, size_t tag) {
  origin.first = static_cast<Id>(here_.visit->index);
  origin.second = static_cast<Id>(tag);
  origin.generation = here_.visit->generation;
  return intern(std::move(origin), address_of(here_.instruction));
}

Flow::Set Flow::load(Slot& slot) {
  slot.readers.insert(here_.visit->index);
  return slot.set;
}

void Flow::store(Slot& slot, const Set& values) {
  if (!add(slot.set, values)) return;
  for (const size_t reader : std::exchange(slot.readers, {})) enqueue(visits_[reader]);
}

void Flow::enqueue(Visit& visit) {
  if (visit.index != 0 && !std::exchange(visit.is_queued, true)) queue_.push_back(&visit);
}

void Flow::settle() {
  while (!queue_.empty() && steps_left_ > 0) {
    Visit& visit = *queue_.front();
    queue_.pop_front();
    visit.is_queued = false;
    run_visit(visit);
  }
}

void Flow::run_visit(Visit& visit) {
  checkpoint();
  guard_stack();
  Place outer = std::exchange(here_, {&visit});
  ++depth_;
  visit.sure_callees.clear();
  visit.sure_host_call.reset();
  if (visit.function) {
    run_block(visit.function->body, nullptr);
  } else {
    use_from_outside(visit.subject);
  }
  if (--steps_left_ <= 0 && !reach_.too_large) reach_.too_large = stack();
  --depth_;
  here_ = std::move(outer);
}

void Flow::assign(Var var, const Set& values) { add(here_.visit->registers[var], values); }

void Flow::narrow(Var condition, bool outcome) {
  const auto test = here_.makers.find(condition);
  if (test == here_.makers.end() || !is_test(*test->second)) return;
  const Instruction& instruction = *test->second;
  const Var subject = instruction.inputs[0];
  if (instruction.target->name() == "aten::__not__" || instruction.target->name() == "aten::Bool") {
    return narrow(subject, outcome == (instruction.target->name() == "aten::Bool"));
  }
  Call arguments = arguments_of(instruction);
  Set fitting;
  for (const Id id : Set(arguments.positional[0])) {
    arguments.positional[0] = {id};
    const bool is_open = is_among(kTextTests, instruction) && !(is_exact_key(id) && origins_[id].value.is_str());
    const auto [may_fail, may_hold] = truth_of(is_open ? Set{kUnknown} : apply(*instruction.target, arguments));
    if (outcome ? may_hold : may_fail) fitting.push_back(id);
  }
  here_.widest.emplace_back(subject, std::exchange(here_.visit->registers[subject], std::move(fitting)));
}

bool Flow::grow(Var parameter, Visit& visit, const Set& values) {
  add(visit.registers[parameter], values);
  return add(visit.given[parameter], values);
}

void Flow::widen(size_t kept) {
  for (; here_.widest.size() > kept; here_.widest.pop_back()) {
    add(here_.visit->registers[here_.widest.back().first], here_.widest.back().second);
  }
}

void Flow::run_block(const Block& block, const Instruction* owner) {
  const size_t kept = here_.widest.size();
  run_instructions(block, owner);
  widen(kept);
}

void Flow::run_instructions(const Block& block, const Instruction* owner) {
  guard_stack();
  Sets& registers = here_.visit->registers;
  for (const Instruction& instruction : block.instructions) {
    here_.instruction = &instruction;
    if (--steps_left_ <= 0) return;
    if (is_terminator(instruction.op)) return leave(instruction, owner);
    if (!instruction.blocks.empty()) {
      if (!run_nested(instruction)) return;
    } else if (instruction.op == Op::SetAttr) {
      write(registers[instruction.inputs[0]], {known(instruction.name.text())}, registers[instruction.inputs[1]],
            false);
    } else if (instruction.op == Op::Unpack) {
      const Set whole = registers[instruction.inputs[0]];
      const int64_t star = instruction.constant.is_int() ? instruction.constant.as_int() : INT64_MAX;
      for (int64_t i = 0; i < std::ssize(instruction.outputs); ++i) {
        assign(instruction.outputs[i], i < star    ? item_of_each(whole, i)
                                       : i == star ? Set{make_container(Form::List, items_of(whole))}
                                                   : items_of(whole));
        if (registers[instruction.outputs[i]].empty()) return;
      }
    } else {
      assign(instruction.outputs[0], compute(instruction));
      if (registers[instruction.outputs[0]].empty()) return;
    }
  }
}

// Runs an instruction that has blocks. Returns whether the code after it is reachable.
bool Flow::run_nested(const Instruction& instruction) {
  const Sets& registers = here_.visit->registers;
  const bool was_conditional = here_.is_conditional;
  const bool had_left = std::exchange(here_.has_left, false);
  bool goes_on = false;
  const auto run_part = [&](size_t index, bool is_conditional) {
    here_.is_conditional = was_conditional || is_conditional;
    here_.has_yielded = false;
    run_block(instruction.blocks[index], &instruction);
    return std::exchange(here_.has_yielded, false);
  };
  if (instruction.op == Op::If) {
    const auto [may_fail, may_hold] = truth_of(registers[instruction.inputs[0]]);
    const auto run_branch = [&](bool outcome, bool is_conditional) {
      const size_t kept = here_.widest.size();
      narrow(instruction.inputs[0], outcome);
      const bool yields = run_part(outcome ? 0 : 1, is_conditional);
      widen(kept);
      return yields;
    };
    const bool after_true = may_hold && run_branch(true, may_fail);
    const bool after_false = may_fail && run_branch(false, may_hold);
    goes_on = after_true || after_false;
    if (after_true != after_false) narrow(instruction.inputs[0], after_true);
  } else if (is_loop(instruction.op)) {
    const Vars& parameters = instruction.blocks[0].parameters;
    const bool is_counted = instruction.op == Op::For;
    const Set control = registers[instruction.inputs[0]];
    if (is_counted) assign(parameters[0], items_of(control));
    for (size_t i = 0; i < instruction.outputs.size(); ++i) {
      assign(parameters[i + is_counted], registers[instruction.inputs[i + 1]]);
      assign(instruction.outputs[i], registers[instruction.inputs[i + 1]]);
    }
    // A loop over a range, or over the layers of a model, is assumed to run, so its body is not conditional.
    const bool is_branch =
        is_counted && here_.visit->function->types[instruction.inputs[0]].kind != Type::Kind::Range &&
        std::ranges::all_of(registers[parameters[0]], [&](Id item) { return item <= kSetting || is_container(item); });
    const Instruction* const outer = std::exchange(here_.loop, &instruction);
    if (is_counted ? !registers[parameters[0]].empty() : truth_of(control).second) run_part(0, is_branch);
    here_.loop = outer;
    goes_on = true;
  } else {
    goes_on = run_part(0, false);
    assign(instruction.blocks[1].parameters[0], joined({kUnknown}, load(kRaised, kAll)));
    goes_on |= run_part(1, instruction.op == Op::Try) && instruction.op == Op::Try;
  }
  here_.is_conditional = was_conditional || here_.has_left;
  here_.has_left |= had_left;
  return goes_on;
}

void Flow::leave(const Instruction& terminator, const Instruction* owner) {
  Sets& registers = here_.visit->registers;
  const Vars& values = terminator.inputs;
  if (terminator.op == Op::Raise) {
    for (const Id raised : Set(registers[values[0]])) {
      const Origin& origin = origins_[raised];
      const bool is_class = origin.kind == Kind::Known && origin.value.object_as<Callable>();
      store(kRaised, kAll, is_class ? call_one(raised, {}) : Set{raised});
    }
    return;
  }
  if (terminator.op == Op::Unreachable) return;
  (terminator.op == Op::Yield ? here_.has_yielded : here_.has_left) = true;
  if (terminator.op == Op::Return) return store(here_.visit->result, registers[values[0]]);
  const Instruction& target = *(terminator.op == Op::Yield ? owner : here_.loop);
  if (values.size() < target.outputs.size()) return;  // the second block of a Finally
  const size_t first = values.size() - target.outputs.size();
  if (first > 0 && target.op == Op::While) truth_of(registers[values[0]]);
  for (size_t i = 0; i < target.outputs.size(); ++i) {
    const Set value = registers[values[first + i]];
    assign(target.outputs[i], value);
    if (!is_loop(target.op) || terminator.op == Op::Break) continue;
    if (grow(target.blocks[0].parameters[i + (target.op == Op::For)], *here_.visit, value)) enqueue(*here_.visit);
  }
}

Flow::Call Flow::arguments_of(const Instruction& instruction) const {
  Call arguments;
  const size_t positional = instruction.inputs.size() - instruction.keywords.size();
  for (size_t i = 0; i < instruction.inputs.size(); ++i) {
    const Set& values = here_.visit->registers[instruction.inputs[i]];
    if (i < positional) {
      arguments.positional.push_back(values);
    } else {
      arguments.named.push_back({instruction.keywords[i - positional], values});
    }
  }
  return arguments;
}

Flow::Set Flow::compute(const Instruction& instruction) {
  if (instruction.op == Op::Constant) return {known(instruction.constant)};
  if (instruction.op == Op::GetGlobal) return read({known(instruction.constant)}, instruction.name);
  const Call arguments = arguments_of(instruction);
  const bool is_call = instruction.op == Op::Operator || (instruction.op == Op::CallMethod && instruction.target);
  if (is_call && (is_test(instruction) || instruction.target->name() == "aten::len" ||
                  instruction.target->name() == "prim::slice")) {
    here_.makers[instruction.outputs[0]] = &instruction;
  }
  switch (instruction.op) {
    case Op::GetAttr: return read(arguments.at(0), instruction.name);
    case Op::CallFunction: return call(arguments.at(0), arguments.without_first());
    case Op::CallMethod: return call(read(arguments.at(0), instruction.name, Access::Call), arguments.without_first());
    case Op::Closure: {
      closures_.insert(instruction.function.get());
      const Id closure = make({.kind = Kind::Closure, .function = instruction.function.get()});
      for (size_t i = 0; i < arguments.positional.size(); ++i) store(closure, static_cast<Id>(i), arguments.at(i));
      return {closure};
    }
    default: break;
  }
  const Symbol name = instruction.target->name();
  if (name == "aten::append" || name == "aten::extend") {
    if (!instruction.inputs.empty()) here_.fillers[instruction.inputs[0]].push_back(&instruction);
  }
  return apply(*instruction.target, arguments);
}

Reach find_reach(const Value& root, const ReachOptions& options) { return Flow(options).run(root); }

}  // namespace rl
