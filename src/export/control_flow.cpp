// A branch on an unknown value leaves two open paths. Those that end alike are merged through variables. Where some
// have left early, the code that follows goes inside the one that has not, or else behind a flag.
#include <algorithm>

#include "export/translator.h"

namespace rl {
namespace {

using Kind = Type::Kind;

// TorchScript takes this, and not a call that raises, as the end of a path.
constexpr std::string_view kEndOfPath = "assert False";

bool is_unbound(const Value& value) { return value.kind() == Value::Kind::Unbound; }

bool are_identical(const Value& a, const Value& b) {
  return a.is(b) || (a.is_str() && b.is_str() && a.as_str() == b.as_str());
}

// Whether it means the same outside the branch that made it.
bool is_timeless(const Value& value) {
  if (const auto* object = value.object_as<ObjectStandIn>()) return object->allocation_key == 0;
  if (const auto* function = value.object_as<FunctionStandIn>()) return function->captures.empty();
  if (const auto* bound = value.object_as<BoundMethod>()) return is_timeless(bound->receiver);
  if (value.is_tuple()) return std::ranges::all_of(value.items(), is_timeless);
  return value.is_immutable() || is_unbound(value);
}

Type union_of(std::vector<Type> options) {
  return options.size() == 1 ? options[0] : Type(Kind::Union, std::move(options));
}

}  // namespace

int Translator::open_region(int parent) {
  regions_.push_back({parent});
  return static_cast<int>(regions_.size()) - 1;
}

int Translator::resolve_region(int region) const {
  while (regions_[region].is_merged) region = regions_[region].parent;
  return region;
}

bool Translator::encloses(int region) const {
  int inner = here_.region;
  for (region = resolve_region(region); inner > region;) inner = regions_[inner].parent;
  return inner == region;
}

Translator::Exits Translator::enter(Frame& frame, const Instruction& instruction, Values inputs) {
  if (is_loop(instruction.op)) return run_loop(frame, instruction, std::move(inputs));
  if (instruction.op == Op::Finally) return protect(frame, instruction);
  if (instruction.op != Op::If) obstruct("TorchScript has no try");
  const auto path = [&](size_t index) { return [&, index] { return run_block(frame, instruction.blocks[index]); }; };
  return branch(truth_of(inputs[0]), path(0), path(1));
}

Value Translator::truth_of(const Value& value) {
  const auto* unknown = value.object_as<Residual>();
  if (unknown && unknown->type.kind == Kind::Bool) return value;
  return value.is_object() ? apply("aten::Bool", {value}) : Value(truth(value));
}

Translator::Exits Translator::branch(const Value& condition, const Path& if_true, const Path& if_false) {
  const auto* unknown = condition.object_as<Residual>();
  if (!unknown) return (condition.as_bool() ? if_true : if_false)();
  const Place anchor = here_;
  std::unique_ptr<Listing> suites[2];
  Exits exits[2];
  for (const bool holds : {true, false}) {
    suites[holds] = std::make_unique<Listing>();
    here_ = {suites[holds].get(), open_region(anchor.region), anchor.narrowed};
    here_.narrowed.emplace_back(condition, holds);
    if (!unknown->tested.is_none()) {
      Value narrower = narrow(unknown->tested, unknown->narrowed[holds]);
      here_.narrowed.emplace_back(unknown->tested, std::move(narrower));
    }
    try {
      exits[holds] = (holds ? if_true : if_false)();
    } catch (const DeadEnd&) {  // NOLINT(bugprone-empty-catch): the path has no exit
    }
  }
  if (exits[0].empty() != exits[1].empty()) {
    // A check: the path that does not raise simply follows it.
    const bool goes_on = exits[0].empty();
    suites[!goes_on]->drop_last_if(kEndOfPath);
    anchor.listing->add(format(goes_on ? "if torch.__not__({}):" : "if {}:", unknown->code),
                        std::move(suites[!goes_on]));
    anchor.listing->take(*suites[goes_on]);
    for (Exit& exit : exits[goes_on]) {
      if (exit.place.listing == suites[goes_on].get()) exit.place.listing = anchor.listing;
      std::erase_if(exit.place.narrowed, [&](const auto& fact) { return fact.first.is(condition); });
    }
    return std::move(exits[goes_on]);
  }
  anchor.listing->add(format("if {}:", unknown->code), std::move(suites[1]));
  anchor.listing->add("else:", std::move(suites[0]));
  std::ranges::move(exits[0], std::back_inserter(exits[1]));
  return std::move(exits[1]);
}

Translator::Exits Translator::protect(Frame& frame, const Instruction& instruction) {
  const auto* manager = switches_.empty() ? nullptr : switches_.back().object_as<GradSwitch>();
  const Values entered = std::exchange(switches_, {});
  if (manager) {
    const std::string type = model_.grad_switch();
    const std::string name = fresh_name();
    if (!manager->previous.is_none()) {
      here_.listing->add(format("torch.set_grad_enabled({})", code_of(manager->previous)));
    }
    here_.listing->add(format("{0} = {1}.__new__({1})", name, type));
    here_.listing->add(format("{}.enabled = {}", name, code_of(manager->enabled)));
    const Place anchor = here_;
    here_.listing = &here_.listing->open(format("with {}:", name));
    Exits exits = run_block(frame, instruction.blocks[0]);
    if (exits.empty()) anchor.listing->add(std::string(kEndOfPath));
    if (exits.size() == 1 && resolve_region(exits[0].place.region) == resolve_region(anchor.region)) {
      exits[0].place.listing = anchor.listing;
    } else if (!exits.empty()) {
      regroup(anchor, exits);
    }
    return exits;
  }
  // TorchScript can run other cleanups only on the paths that raise nothing.
  if (entered.empty() && !model_.is_flat) obstruct("TorchScript has no finally");
  method_.is_exact = false;
  Exits exits;
  for (Exit& exit : run_block(frame, instruction.blocks[0])) {
    here_ = exit.place;
    frame.registers[instruction.blocks[1].parameters[0]] = {};
    for (Exit& cleaned : run_block(frame, instruction.blocks[1])) {
      exits.push_back({exit.kind, cleaned.place, exit.values});
    }
  }
  return exits;
}

// Goes on from the exits of one kind, and leaves the others in `exits`. They all lie inside what starts at `anchor`.
std::optional<Translator::Values> Translator::resume(const Place& anchor, Exits& exits, Op kind) {
  const auto count = std::ranges::count(exits, kind, &Exit::kind);
  if (count == 0) return std::nullopt;
  if (count > 1) regroup(anchor, exits);
  const auto own = std::ranges::find(exits, kind, &Exit::kind);
  Exit exit = std::move(*own);
  exits.erase(own);
  here_ = std::move(exit.place);
  for (int region = here_.region; exits.empty() && region > anchor.region; region = regions_[region].parent) {
    regions_[region].is_merged = true;
  }
  if (exits.empty()) here_.region = resolve_region(here_.region);
  return std::move(exit.values);
}

// Leaves one exit of each kind, after the statement that holds them all.
void Translator::regroup(const Place& anchor, Exits& exits) {
  std::ranges::stable_sort(exits, {}, &Exit::kind);
  const std::string flag = exits.front().kind == exits.back().kind ? "" : fresh_name();
  Exits groups;
  for (auto first = exits.begin(), last = first; first != exits.end(); first = last) {
    std::vector<Listing*> absent;
    for (const Exit& exit : exits) {
      if (exit.kind != first->kind) absent.push_back(exit.place.listing);
    }
    for (; last != exits.end() && last->kind == first->kind; ++last) {
      if (!flag.empty()) last->place.listing->add(format("{} = {}", flag, groups.size()));
    }
    groups.push_back({first->kind, anchor, merge({first, last}, absent)});
  }
  Listing* rest = anchor.listing;
  for (size_t i = 0; groups.size() > 1 && i < groups.size(); ++i) {
    const bool is_last = i + 1 == groups.size();
    groups[i].place.listing = is_last ? rest : &rest->open(format("if torch.eq({}, {}):", flag, i));
    groups[i].place.region = open_region(anchor.region);
    if (!is_last) rest = &rest->open("else:");
  }
  exits = std::move(groups);
}

Translator::Values Translator::merge(std::span<Exit> exits, std::span<Listing* const> absent) {
  Values merged;
  for (size_t i = 0; i < exits[0].values.size(); ++i) {
    Values options;
    for (const Exit& exit : exits) options.push_back(exit.values[i]);
    merged.push_back(merge(options, exits, absent));
  }
  return merged;
}

// The paths in `absent` do not use the result, but TorchScript wants it defined on them too.
Value Translator::merge(const Values& options, std::span<Exit> exits, std::span<Listing* const> absent) {
  const Value& first = options[0];
  const auto all = [&](const auto& holds) { return std::ranges::all_of(options, holds); };
  if (all([&](const Value& option) { return are_identical(option, first); }) &&
      ((absent.empty() && options.size() > 1) || is_timeless(first))) {
    return first;
  }
  const auto is_like_first = [&](const Value& option) {
    return option.is_tuple() && option.items().size() == first.items().size() &&
           option.as_tuple().type.get() == first.as_tuple().type.get();
  };
  if (first.is_tuple() && all(is_like_first)) {
    Values items;
    for (size_t i = 0; i < first.items().size(); ++i) {
      Values column;
      for (const Value& option : options) column.push_back(option.items()[i]);
      items.push_back(merge(column, exits, absent));
    }
    return Value::tuple(std::move(items), first.as_tuple().type);
  }

  Type type;
  for (const Value& option : options) type = widen(type, is_unbound(option) ? Kind::None : script_type_of(option));
  const std::string name = fresh_name();
  const bool has_member = std::ranges::any_of(options, [](const Value& option) { return option.member(); });
  if ((has_member || !is_expressible(type)) && all(is_timeless)) {
    const auto choice = make_ref<Choice>();
    choice->selector = name;
    choice->options = options;
    for (size_t i = 0; i < options.size(); ++i) exits[i].place.listing->add(format("{} = {}", name, i));
    for (Listing* listing : absent) listing->add(name + " = 0");
    return choice;
  }
  const auto result = make_ref<Residual>(name, type);
  const bool was_message = std::exchange(is_message_, true);
  for (size_t i = 0; i < options.size(); ++i) {
    here_ = exits[i].place;
    const std::string code = convert(is_unbound(options[i]) ? Value() : options[i], type, true);
    here_.listing->add(format("{} = {}", name, code));
    result->may_be_unbound |= is_unbound(options[i]);
    if (const auto* source = options[i].object_as<Residual>()) {
      result->is_rough |= source->is_rough;
      result->may_be_unbound |= source->may_be_unbound;
      result->allocation_sites.insert(result->allocation_sites.end(), source->allocation_sites.begin(),
                                      source->allocation_sites.end());
    }
  }
  is_message_ = was_message;
  for (Listing* listing : absent) listing->add(format("{} = uninitialized({})", name, model_.spell(type)));
  return type.kind == Kind::Tuple ? residual(name, type) : Value(result);
}

Value Translator::split(const Value& value, const std::function<Value(const Value&)>& go_on) {
  const auto* choice = value.object_as<Choice>();
  const auto* unknown = value.object_as<Residual>();
  const auto finish = [&](const Value& option) {
    const int names = names_;
    try {
      Value result = go_on(option);
      return Exits{{Op::Yield, here_, {std::move(result)}}};
    } catch (const Error& error) {
      if (names != names_ || error.is_external()) throw;
      raise_foreseen(error);
    }
  };
  const size_t context = context_;
  const std::vector<Type> types = choice ? std::vector<Type>() : options_of(unknown->type);
  const std::function<Exits(size_t)> from = [&](size_t index) {
    context_ = context + index;
    const size_t count = choice ? choice->options.size() : types.size();
    // None is the last option, and the cheapest to test for.
    const Type type = choice ? Type() : types[count - 1 - index];
    const auto take = [&] { return finish(choice ? choice->options[index] : narrow(value, type)); };
    if (index + 1 == count) return take();
    const std::string test = choice ? format("torch.eq({}, {})", choice->selector, index)
                             : type.kind == Kind::None
                                 ? format("torch.__is__({}, None)", unknown->code)
                                 : format("isinstance({}, {})", unknown->code, model_.spell(type));
    return branch(emit(test, Kind::Bool), take, [&] { return from(index + 1); });
  };
  const Place anchor = here_;
  Exits exits = from(0);
  context_ = context;
  std::optional<Values> results = resume(anchor, exits, Op::Yield);
  if (!results) throw DeadEnd();
  return std::move(results->front());
}

Value Translator::test_type(const Value& value, const std::function<bool(const Type&)>& holds) {
  const Residual& unknown = *value.object_as<Residual>();
  if (unknown.parameter >= 0 && !in_prelude()) doubted_[unknown.parameter] = true;
  std::vector<Type> sides[2];
  for (const Type& option : options_of(unknown.type)) {
    const bool is_mixed = option.kind == Kind::Scalar && holds(Kind::Int) != holds(Kind::Float);
    for (const Type& part : is_mixed ? std::vector<Type>{Kind::Int, Kind::Float} : std::vector{option}) {
      sides[holds(part)].push_back(part);
    }
  }
  if (sides[0].empty() || sides[1].empty()) return sides[0].empty();
  const auto is_none = [](const std::vector<Type>& side) { return side.size() == 1 && side[0].kind == Kind::None; };
  std::vector<std::string> types;
  for (const Type& type : sides[1]) types.push_back(model_.spell(type));
  const Value test = emit(is_none(sides[1])   ? format("torch.__is__({}, None)", unknown.code)
                          : is_none(sides[0]) ? format("torch.__isnot__({}, None)", unknown.code)
                                              : format("isinstance({}, ({},))", unknown.code, join(types)),
                          Kind::Bool);
  Residual& result = *test.object_as<Residual>();
  result.tested = value;
  for (const bool side : {false, true}) result.narrowed[side] = union_of(sides[side]);
  return test;
}

// The cast is made where it is used, which also makes it valid in any scope.
Value Translator::narrow(const Value& value, const Type& type) {
  const Residual& wide = *value.object_as<Residual>();
  Value result = residual(format("unchecked_cast({}, {})", model_.spell(type), wide.code), type);
  if (auto* narrower = result.object_as<Residual>()) {
    narrower->allocation_sites = wide.allocation_sites;
    narrower->alias_of = wide.alias_of;
    narrower->is_rough = wide.is_rough;
  }
  return result;
}

void Translator::raise_foreseen(const Error& error) {
  // Stand-ins may lack what the real values have, so our own loader does not rely on it.
  if (error.type != kUnsupported && !CallFrame::user_site()->source->library) method_.is_exact = false;
  raise(error.type, error.message);
}

void Translator::raise(std::string_view kind, const Value& message) {
  const bool was_message = std::exchange(is_message_, true);
  const std::string text = convert(message, Kind::Str, false);
  is_message_ = was_message;
  here_.listing->add(
      format("ops.prim.RaiseException({}, \"builtins.{}\")", text, is_builtin_error(kind) ? kind : kRuntimeError));
  here_.listing->add(std::string(kEndOfPath));
  throw DeadEnd();
}

}  // namespace rl
