// A loop over what is known is unrolled. Any other is written as a loop, after its body has been tried until the
// types of its variables settle.
#include <algorithm>

#include "base/hash.h"
#include "export/translator.h"

namespace rl {
namespace {

using Kind = Type::Kind;

// How often code is repeated to unroll a loop that could stay one. The second holds once the first try has failed.
constexpr int64_t kMostRepeats[] = {16, 512};
constexpr int kMostVariables = 1 << 20;
constexpr int kMostTries = 32;

bool is_unbound(const Value& value) { return value.kind() == Value::Kind::Unbound; }

bool have_one_form(const Value& a, const Value& b) {
  return a.is_tuple() && b.is_tuple() && a.items().size() == b.items().size() &&
         a.as_tuple().type.get() == b.as_tuple().type.get();
}

}  // namespace

// A loop that the saved code runs.
class Translator::Repetition {
 public:
  Repetition(Translator& translator, Frame& frame, const Instruction& loop)
      : translator_(translator), frame_(frame), loop_(loop), counted_(loop.op == Op::For) {}

  Exits run(const Value& control, Values initial) {
    Translator& t = translator_;
    const std::function<Value()> next_item = counted_ ? prepare_items(control) : nullptr;
    if (!counted_) initial.insert(initial.begin(), control);
    const Place anchor = t.here_;
    slots_ = initial;
    std::unique_ptr<Listing> body;
    Exits exits;
    for (int tries = 0; changed_; ++tries) {
      if (tries == kMostTries) obstruct("the type of a variable keeps growing in this loop");
      changed_ = false;
      body = std::make_unique<Listing>();
      t.here_ = {body.get(), t.open_region(anchor.region), anchor.narrowed};
      exits = try_body(next_item);
    }

    t.here_ = anchor;
    assign(initial);
    Exits returns;
    for (Exit& exit : exits) {
      t.here_ = exit.place;
      if (exit.kind == Op::Return) {
        returns.push_back(std::move(exit));
        continue;
      }
      assign(exit.values);
      if (exit.kind == Op::Break) t.here_.listing->add("break");
    }
    const std::string flag = returns.empty() ? "" : t.fresh_name();
    Values results;
    if (!returns.empty()) {
      anchor.listing->add(flag + " = False");
      results = t.merge(returns, {&anchor.listing, 1});
    }
    for (const Exit& exit : returns) {
      exit.place.listing->add(flag + " = True");
      exit.place.listing->add("break");
    }
    anchor.listing->add(counted_ ? header_ : format("while {}:", t.code_of(slots_[0])), std::move(body));
    t.here_ = anchor;
    const auto leave = [&](Op kind, const Values& values) { return Exits{{kind, t.here_, values}}; };
    const Path go_on = [&] { return leave(Op::Yield, {slots_.begin() + !counted_, slots_.end()}); };
    const bool is_endless = !counted_ && slots_[0].is(true) && std::ranges::count(exits, Op::Break, &Exit::kind) == 0;
    if (returns.empty()) return go_on();
    if (is_endless) return leave(Op::Return, results);
    return t.branch(t.residual(flag, Kind::Bool), [&] { return leave(Op::Return, results); }, go_on);
  }

 private:
  std::function<Value()> prepare_items(const Value& iterable) {
    Translator& t = translator_;
    Value index = t.residual(t.fresh_name(), Kind::Int);
    const std::string& name = index.object_as<Residual>()->code;
    if (iterable.kind() == Value::Kind::Range) {
      const Range& range = iterable.as_range();
      header_ = format("for {} in range({}, {}, {}):", name, range.start, range.stop, range.step);
      return [=] { return index; };
    }
    // A list may grow under its loop.
    if (const auto* list = iterable.object_as<Residual>(); list && list->type.kind == Kind::List) {
      t.here_.listing->add(name + " = 0");
      header_ = format("while torch.lt({}, torch.len({})):", name, list->code);
      return [=, &t] {
        Value item = t.emit(format("{}[{}]", list->code, name), settled(list->type.items[0]));
        t.here_.listing->add(format("{0} = torch.add({0}, 1)", name));
        return item;
      };
    }
    const Value view = t.call_prelude("view_of", {iterable});
    header_ = format("for {} in range({}):", name, t.convert(view.items()[0], Kind::Int, false));
    return [=] { return call(view.items()[1], Values{index}); };
  }

  Exits try_body(const std::function<Value()>& next_item) {
    Translator& t = translator_;
    const Block& block = loop_.blocks[0];
    for (size_t i = 0; i < loop_.outputs.size(); ++i) {
      frame_.registers[block.parameters[i + counted_]] = slots_[i + !counted_];
    }
    try {
      if (counted_) frame_.registers[block.parameters[0]] = next_item();
    } catch (const DeadEnd&) {
      return {};
    }
    Exits exits = t.run_block(frame_, block);
    for (Exit& exit : exits) {
      if (exit.kind == Op::Return) continue;
      if (!counted_ && exit.kind != Op::Break) {
        t.here_ = exit.place;
        exit.values[0] = t.truth_of(exit.values[0]);
        exit.place = t.here_;
      }
      const size_t first = slots_.size() - exit.values.size();
      for (size_t i = 0; i < exit.values.size(); ++i) slots_[first + i] = admitting(slots_[first + i], exit.values[i]);
    }
    return exits;
  }

  // The slot, with variables where the value differs from it.
  Value admitting(const Value& slot, const Value& value) {
    if (slot.is(value)) return slot;
    if (have_one_form(slot, value)) {
      Values items;
      for (size_t i = 0; i < slot.items().size(); ++i) items.push_back(admitting(slot.items()[i], value.items()[i]));
      return Value::tuple(std::move(items), slot.as_tuple().type);
    }
    const auto type_of = [](const Value& part) { return is_unbound(part) ? Type(Kind::None) : script_type_of(part); };
    const Type type = widen(type_of(slot), type_of(value));
    const auto variable = make_ref<Residual>(translator_.fresh_name(), type);
    for (const Value* part : {&slot, &value}) {
      const auto* source = part->object_as<Residual>();
      variable->may_be_unbound |= is_unbound(*part) || (source && source->may_be_unbound);
      if (source)
        variable->allocation_sites.insert(variable->allocation_sites.end(), source->allocation_sites.begin(),
                                          source->allocation_sites.end());
    }
    if (variables_.contains(slot.identity()) && type == type_of(slot)) {
      slot.object_as<Residual>()->allocation_sites = variable->allocation_sites;
      return slot;
    }
    changed_ = true;
    // A tuple that became a variable cannot stay whole, since only containers hold unknown tuples.
    if (type.kind == Kind::Tuple) obstruct("a variable holds different kinds of tuple in this loop");
    return variables_[variable.get()] = variable;
  }

  void pair_up(const Value& slot, const Value& value, std::vector<std::string> (&sides)[2]) {
    if (slot.is(value)) return;
    if (variables_.contains(slot.identity())) {
      const Residual& variable = *slot.object_as<Residual>();
      sides[0].push_back(variable.code);
      sides[1].push_back(translator_.convert(is_unbound(value) ? Value() : value, variable.type, true));
      return;
    }
    for (size_t i = 0; i < slot.items().size(); ++i) pair_up(slot.items()[i], value.items()[i], sides);
  }

  void assign(const Values& values) {
    std::vector<std::string> sides[2];
    for (size_t i = 0; i < values.size(); ++i) pair_up(slots_[slots_.size() - values.size() + i], values[i], sides);
    if (!sides[0].empty()) translator_.here_.listing->add(join(sides[0]) + " = " + join(sides[1]));
  }

  Translator& translator_;
  Frame& frame_;
  const Instruction& loop_;
  bool counted_;
  std::string header_;
  Values slots_;  // the condition of a `while`, then what the loop carries
  std::unordered_map<const RefCounted*, Value> variables_;
  bool changed_ = true;
};

Translator::Exits Translator::run_loop(Frame& frame, const Instruction& loop, Values inputs) {
  Value control = loop.op == Op::While ? truth_of(inputs[0]) : inputs[0];
  Values carried(inputs.begin() + 1, inputs.end());
  if (const auto* unknown = control.object_as<Residual>(); unknown && unknown->type.kind == Kind::Union) {
    control = split(control, [&](const Value& option) { return apply("aten::list", {option}); });
  }
  const int64_t count = control.kind() == Value::Kind::Range
                            ? static_cast<int64_t>(std::min<uint64_t>(control.as_range().size(), INT32_MAX))
                            : 1;
  if (is_opaque(control) || (count > 1 && !in_prelude() && count * unrolled_ > kMostRepeats[model_.fixes_settings])) {
    return Repetition(*this, frame, loop).run(control, std::move(carried));
  }
  const int64_t outer = std::exchange(unrolled_, unrolled_ * std::max<int64_t>(count, 1));
  const size_t context = context_;
  Exits exits = unroll(frame, loop, std::move(control), std::move(carried));
  unrolled_ = outer;
  context_ = context;
  for (Exit& exit : exits) {
    if (exit.kind == Op::Break) exit.kind = Op::Yield;
  }
  return exits;
}

Translator::Exits Translator::unroll(Frame& frame, const Instruction& loop, Value control, Values carried) {
  const bool counted = loop.op == Op::For;
  const Block& body = loop.blocks[0];
  const size_t context = context_;
  int64_t repeats = 0;
  Exits done;
  Ref<Iterator> iterator;
  for (size_t round = 0;; ++round) {
    context_ = mix_hash(context, round);
    if (names_ > kMostVariables || round > kMostVariables) obstruct("this loop is too long to unroll");
    try {
      if (counted && !iterator) {
        use_iterator(control);
        iterator = iterate(control);
      }
      if (counted && !done.empty()) retire_iterator(control);
      if (counted ? !iterator->next(frame.registers[body.parameters[0]]) : control.is(false)) break;
    } catch (const Error& error) {
      if (error.is_external()) throw;
      // Neither an iterable that is none nor an iterator that raises is worth a translation.
      if (!control.is_none()) obstruct(error.message);
      try {
        raise(error.type, error.message);
      } catch (const DeadEnd&) {
        return done;
      }
    } catch (const DeadEnd&) {
      return done;
    }
    if (!counted && (is_opaque(control) || !done.empty() || repeats >= kMostRepeats[0])) {
      std::ranges::move(Repetition(*this, frame, loop).run(control, std::move(carried)), std::back_inserter(done));
      return done;
    }
    for (size_t i = 0; i < carried.size(); ++i) frame.registers[body.parameters[i + counted]] = carried[i];
    const Place anchor = here_;
    const int names = names_;
    Exits exits = run_block(frame, body);
    for (Exit& exit : exits) {
      if (exit.kind == Op::Continue) exit.kind = Op::Yield;
    }
    const std::optional<Values> next = resume(anchor, exits, Op::Yield);
    std::ranges::move(exits, std::back_inserter(done));
    if (!next) return done;
    repeats += names != names_;
    if (!counted) control = truth_of(next->front());
    carried.assign(next->begin() + !counted, next->end());
  }
  done.push_back({Op::Break, here_, std::move(carried)});
  return done;
}

// After a loop that may have ended early, nobody knows how far its iterator has got.
void Translator::retire_iterator(const Value& value) {
  const auto allocation_site =
      value.object_as<Iterator>() ? allocation_sites_.find(value.identity()) : allocation_sites_.end();
  if (allocation_site == allocation_sites_.end()) return;
  allocation_site->second.second.region = open_region(0);
  for (auto [feeder, end] = feeders_.equal_range(value.identity()); feeder != end; ++feeder) {
    retire_iterator(feeder->second);
  }
}

// An iterator moves on now, so it can be used only where it was made.
void Translator::use_iterator(const Value& value) {
  const auto allocation_site =
      value.object_as<Iterator>() ? allocation_sites_.find(value.identity()) : allocation_sites_.end();
  if (allocation_site != allocation_sites_.end() &&
      resolve_region(allocation_site->second.second.region) != resolve_region(here_.region)) {
    obstruct("TorchScript cannot keep an iterator across a branch or a loop");
  }
}

}  // namespace rl
