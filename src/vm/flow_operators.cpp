// The flow of values through operators. Those that only move values about have rules of their own. Any other may use
// all that is inside its arguments, call the functions among them, and give any of it back.
#include <algorithm>

#include "runtime/arrays.h"
#include "runtime/custom_operators.h"
#include "runtime/host.h"
#include "runtime/operator.h"
#include "runtime/protocol.h"
#include "vm/flow.h"

namespace rl {
namespace {

// These are worked out for constants, which settles branches and the names that getattr is given.
constexpr std::string_view kFolded[] = {
    "eq",    "ne",    "lt",      "le",     "gt",          "ge",          "__contains__", "len",
    "add",   "add_",  "str",     "format", "JoinStrings", "FormatValue", "remainder",    "lower",
    "upper", "strip", "replace", "split",  "rsplit",      "startswith",  "endswith",
};
constexpr int64_t kLongestTracked = 32;  // of the sequences whose copies keep each item in its place
constexpr size_t kMostFoldedCases = 32;
constexpr size_t kLongestFoldedText = 200;

constexpr std::string_view kTextMakers[] = {"str",         "repr",  "ascii", "format",
                                            "FormatValue", "print", "warn",  "percentFormat"};
constexpr std::string_view kComparisons[] = {
    "eq",     "ne",      "lt",   "le",   "gt",     "ge",         "__contains__", "index",      "count",
    "remove", "discard", "hash", "sort", "Delete", "isdisjoint", "issubset",     "issuperset",
};
// These give a container of the kind that they are given.
constexpr std::string_view kCombinations[] = {"add", "mul", "sub", "and", "or", "xor", "slice", "copy"};
// The special methods whose names are not those of their operators.
constexpr std::pair<std::string_view, std::string_view> kRenamed[] = {
    {"div", "truediv"}, {"remainder", "mod"},  {"positive", "pos"},     {"Int", "int"},
    {"Float", "float"}, {"Delete", "delitem"}, {"set_item", "setitem"},
};

template <class Table>
bool lists(const Table& table, std::string_view name) {
  return std::ranges::find(table, name) != std::end(table);
}

// Such as "truediv" for aten::div_, and "and" for aten::__iand__.
std::string_view stem_of(std::string_view name) {
  if (name.starts_with("__i") && !out_of_place_name(name).empty()) name.remove_prefix(3);
  while (name.starts_with('_')) name.remove_prefix(1);
  while (name.ends_with('_')) name.remove_suffix(1);
  for (const auto& [own, special] : kRenamed) {
    if (name == own) return special;
  }
  return name;
}

}  // namespace

// Nothing unless the operator takes the data of an array, which is then all that the program needs of it.
std::optional<Flow::Call> Flow::with_arrays_as_tensors(const Operator& op, const Call& arguments) {
  if (!op.works_on_tensors()) return std::nullopt;
  const auto is_an_array = [&](Id id) { return origins_[id].kind == Kind::Known && is_array(origins_[id].value); };
  // A container may keep the array.
  if (std::ranges::any_of(arguments.at(0), [&](Id id) { return is_container(id); })) return std::nullopt;
  std::optional<Call> converted;
  for (size_t place = 0; place < arguments.positional.size(); ++place) {
    for (const Id id : arguments.positional[place]) {
      if (!is_an_array(id) || !takes_array(op, place, has(arguments.all(), kUnknown))) continue;
      member_of(id, Symbol(kArrayData)).is_read = true;
      if (!converted) converted = arguments;
      std::erase(converted->positional[place], id);
      add(converted->positional[place], {kUnknown});
    }
  }
  return converted;
}

Flow::Set Flow::apply(const Operator& op, const Call& arguments) {
  const std::string_view whole = op.name().text();
  const std::string_view name = whole.substr(whole.find("::") + 2);
  const bool is_language = whole.starts_with("prim::");
  if (!op.exists() && !is_language && !op.dialect().method && !op.dialect().is_sealed() && !is_custom(op)) {
    // PyTorch may run it, if the process that loads the program has PyTorch.
    note_host_call(format("the operator {} is not supported", whole));
  }
  if (const std::optional<Call> converted = with_arrays_as_tensors(op, arguments)) return apply(op, *converted);
  if (is_language || name == "wait" || name == "_unwrap_optional") {
    if (std::optional<Set> result = apply_to_variables(name, arguments)) return std::move(*result);
    if (std::optional<Set> result = apply_to_attributes(name, arguments)) return std::move(*result);
    if (std::optional<Set> result = apply_to_iterables(name, arguments)) return std::move(*result);
  }
  if (is_language || name == "list" || name == "dict") {
    if (std::optional<Set> result = apply_maker(name, arguments)) return std::move(*result);
  }
  // These read the attributes of an archive's packed weights.
  if (whole.starts_with("prepacked::")) escape(arguments.all());
  if (std::optional<Set> result = apply_test(name, arguments)) return std::move(*result);
  if (std::optional<Set> result = fold(op, name, arguments)) return std::move(*result);
  if (std::optional<Set> result = name == "__getitem__" ? cut_text(arguments.at(0)) : std::nullopt) return *result;
  if (name == "__getitem__" || name == "TupleIndex") return subscript(arguments.at(0), arguments.at(1));

  Set results;
  Set others;
  for (const Id first : arguments.positional.empty() ? Set() : arguments.positional[0]) {
    const std::optional<Set> result =
        is_container(first) ? apply_to_container(name, first, arguments.without_first()) : std::nullopt;
    add(result ? results : others, result ? *result : Set{first});
  }
  if (arguments.positional.empty()) return apply_any(op, name, arguments);
  if (others.empty()) return results;
  if (has(others, kUnknown) && (name == "_set_item" || name == "append" || name == "add_")) {
    escape(arguments.without_first().all());
  }
  return joined(results, apply_any(op, name, arguments.without_first().with_first(others)));
}

Flow::Set Flow::call_builtin_method(Id receiver, Symbol name, const Call& arguments) {
  const Operator& op = find_operator("aten::" + name.text(), {.method = true});
  if (receiver != kUnknown) return apply(op, arguments.with_first({receiver}));
  // It may be a tensor, or a container or an object of the caller's.
  escape(arguments.all());
  return {kUnknown};
}

std::optional<Flow::Set> Flow::apply_to_variables(std::string_view name, const Call& arguments) {
  Set first = arguments.at(0);
  Set results;
  if (name == "MakeCell") return Set{make({Kind::Cell})};
  if (name == "LoadCell" || name == "StoreCell") {
    for (const Id cell : first) {
      name == "LoadCell" ? void(add(results, load(cell, kAll))) : store(cell, kAll, arguments.at(1));
    }
    return name == "LoadCell" ? results : Set{kNone};
  }
  if (name == "CheckBound" || name == "id") return Set{kUnknown};
  if (name == "unchecked_unwrap_optional" || name == "_unwrap_optional" || name == "awaitable_wait") return first;
  if (name == "WithCause") return store(kRaised, kAll, arguments.at(1)), first;
  if (name == "builtin") {
    for (const Id id : first) add(results, {builtin_in(id)});
    return results;
  }
  if (name == "repeatable" || name == "lasting_key") return first;
  // The program itself does the same where the host does not.
  if (name.ends_with("_on_host")) return Set{kUnknown};
  if (name == "checkpoint") return call(first, {.positional = {}, .more = items_of(arguments.at(1))});
  if (name == "with_backward") {
    const bool was_conditional = std::exchange(here_.is_conditional, true);
    for (const Id context : arguments.at(2)) store(context, kUnknownKey, {kUnknown});
    call(arguments.at(1), {.positional = {arguments.at(2)}, .more = {kUnknown}});
    here_.is_conditional = was_conditional;
    return joined(first, {kUnknown});
  }
  if (name == "call_apart") return call_apart(first, arguments.without_first());
  if (name == "memorize") return Set{kNone};
  if (name == "CallUnpacked") return call_unpacked(arguments);
  if (name == "RaiseException") return Set();
  if (name == "Unsupported") {
    const Value reason = first.empty() ? Value() : origins_[first[0]].value;
    note_host_call(reason.is_str() ? reason.as_str() : "this is not supported");
    return Set();
  }
  if (name == "fork" || name == "awaitable") {
    const Set result = call(first, arguments.without_first());
    return name == "fork" ? Set{make_container(Form::Object, result)} : result;
  }
  if (name == "wait") {
    for (const Id future : first) {
      add(results, is_container(future) ? values_of(future) : call_special(future, "wait", {}).value_or(Set{kUnknown}));
    }
    return results;
  }
  if (name == "Enter") {
    for (const Id manager : first) add(results, call_special(manager, "__enter__", {}).value_or(Set{kUnknown}));
    return results;
  }
  if (name == "Exit" || name == "ExitSuppressing") {
    for (const Id manager : first) call_special(manager, "__exit__", {{{kUnknown}, arguments.at(1), {kUnknown}}});
    return Set{kUnknown};
  }
  return std::nullopt;
}

std::optional<Flow::Set> Flow::apply_to_attributes(std::string_view name, const Call& arguments) {
  const Set first = arguments.at(0);
  Set results;
  if (name == "getattr") return joined(read_named(first, arguments.at(1)), arguments.at(2));
  if (name == "plain_attribute") {
    for (const Id owner : first) {
      if (!has_members(owner)) add(results, read_named({owner}, arguments.at(1)));
      for (const Symbol& member : has_members(owner) ? names_in(owner, arguments.at(1)) : std::vector<Symbol>()) {
        add(results, read_plainly(owner, member, Access::Read));
      }
    }
    return has(arguments.at(1), kSetting) ? joined(results, {kSetting}) : results;
  }
  if (name == "recall") return recall(arguments);
  if (name == "hasattr") return has_attribute(first, arguments.at(1));
  if (name == "setattr" || name == "store_attribute") {
    return write(first, arguments.at(1), arguments.at(2), name != "setattr"), Set{kNone};
  }
  if (name == "delattr" || name == "remove_attribute") {
    for (const Id owner : first) {
      if (name == "delattr" && !is_module(owner)) call_special(owner, "__delattr__", {{arguments.at(1)}});
      for (const Symbol& member : has_members(owner) ? names_in(owner, arguments.at(1)) : std::vector<Symbol>()) {
        member_of(owner, member);
      }
    }
    return Set{kNone};
  }
  if (name == "ModuleContainerIndex") return read_named(first, {kUnknown});
  if (name == "EnumName" || name == "EnumValue") {
    return joined(read(first, Symbol(name == "EnumName" ? "name" : "value")), {kUnknown});
  }
  if (name == "allocate") return allocate(first);
  if (name == "named_tuple") {
    for (const Id type : first) add(results, construct_tuple(type, arguments.without_first()));
    return results;
  }
  if (name == "super") {
    for (const Id base : first) {
      for (const Id self : arguments.at(1)) {
        add(results, {intern({.kind = Kind::Super, .first = self, .second = base})});
      }
    }
    return results;
  }
  if (name != "type") return std::nullopt;
  for (const Id id : first) {
    const Form form = origins_[id].form;
    Value type = class_of(id);
    if (type.is_none() && form != Form::None && form != Form::Object) {
      type = type_of(form == Form::List    ? Value::list()
                     : form == Form::Tuple ? Value::tuple()
                     : form == Form::Dict  ? Value::dict()
                                           : Value::set());
    }
    add(results, {type.is_none() ? kUnknown : known(type)});
  }
  return results;
}

std::optional<Flow::Set> Flow::apply_maker(std::string_view name, const Call& arguments) {
  if (name == "slice") return call_specials(arguments.all(), {"__index__"}), Set{kSlice};
  if (name == "TupleConstruct" || name == "ListConstruct") {
    return Set{make_sequence(name == "ListConstruct" ? Form::List : Form::Tuple, arguments.positional)};
  }
  if (const Set source = arguments.all();
      (name == "list" || name == "tuple") && source.size() == 1 && origins_[source[0]].length >= 0 &&
      origins_[source[0]].length <= kLongestTracked && load(source[0], kChanged).empty()) {
    Sets items;
    for (int64_t i = 0; i < origins_[source[0]].length; ++i) items.push_back(item_of_each(source, i));
    return Set{make_sequence(name == "list" ? Form::List : Form::Tuple, items, 1)};
  }
  if (name == "list" || name == "tuple" || name == "set" || name == "frozenset") {
    const Id made = make_container(name == "list" ? Form::List : name == "tuple" ? Form::Tuple : Form::Set, {});
    put(made, {kUnknown}, items_of(arguments.all()));
    return Set{made};
  }
  if (name == "OrderedDict") name = "dict";
  if (name != "DictConstruct" && name != "dict" && name != "defaultdict" && name != "WithoutKeys") return std::nullopt;
  const Id dict = make_container(Form::Dict, {});
  if (name == "DictConstruct") {
    for (size_t i = 0; i + 1 < arguments.positional.size(); i += 2) put(dict, arguments.at(i), arguments.at(i + 1));
  } else if (name == "defaultdict") {
    store(dict, kSpecial, arguments.at(0));
    apply_to_container("update", dict, arguments.without_first());
  } else {
    apply_to_container("update", dict, name == "dict" ? arguments : Call{{arguments.at(0)}});
  }
  return Set{dict};
}

std::optional<Flow::Set> Flow::apply_to_iterables(std::string_view name, const Call& arguments) {
  const Set first = arguments.at(0);
  const auto iterator = [&](const Set& items) { return Set{make_container(Form::Object, items)}; };
  // An item of each, unless one has none.
  const auto row_of = [&](const Call& iterables) -> std::optional<Call> {
    Call row{.positional = {}, .more = items_of(iterables.more)};
    for (const Set& iterable : iterables.positional) row.positional.push_back(items_of(iterable));
    return std::ranges::any_of(row.positional, &Set::empty) ? std::nullopt : std::optional(row);
  };
  if (name == "iter") return iterator(items_of(first));
  if (name == "any" || name == "all") return truth_of(items_of(first)), Set{kUnknown};
  if (name == "next_or_self") {
    // A generator's variable holds None after the loop. The sentinel is only compared, so None stands for it too.
    Set sources = first;
    std::erase(sources, kNone);
    return apply_to_iterables("next", {{sources, {kNone}}});
  }
  if (name == "next" || name == "reversed") {
    Set results = name == "next" ? arguments.at(1) : Set();
    for (const Id source : first) {
      const std::optional<Set> own = call_special(source, name == "next" ? "__next__" : "__reversed__", {});
      if (!own && name == "reversed") call_special(source, "__len__", {});
      const Set items = own ? Set() : is_container(source) ? items_of({source}) : subscript({source}, {kUnknown});
      add(results, own ? *own : name == "next" || is_plain(source) ? items : iterator(items));
    }
    return results;
  }
  if (name == "enumerate" || name == "zip") {
    const std::optional<Call> row = row_of(name == "zip" ? arguments : Call{{{kUnknown}, arguments.at(0, "iterable")}});
    if (!row) return iterator({});
    return iterator(
        {row->more.empty() ? make_sequence(Form::Tuple, row->positional) : make_container(Form::Tuple, row->all())});
  }
  if (name == "map" || name == "filter") {
    const std::optional<Call> row = row_of(arguments.without_first());
    if (!row) return iterator({});
    const Set results = call(first, *row);
    if (name == "filter") truth_of(has(first, kNone) ? joined(results, row->all()) : results);
    return iterator(name == "map" ? results : row->all());
  }
  if (name == "generator") {
    const Id generator = make_container(Form::Object, {});
    const Set steps = call(first, {{joined({kUnknown}, load(generator, kSpecial)), {kUnknown}}});
    return iterator(item_of_each(steps, 0));
  }
  if (name == "delegate" || name == "delegate_result") {
    for (const Id source : first) store(source, kSpecial, is_container(source) ? arguments.at(2) : Set());
    return joined(joined(items_of(first), arguments.at(1)), {kUnknown});
  }
  if (name.starts_with("sum")) {
    const Set items = joined(items_of(first), arguments.at(1, "start"));
    const Id totals = make({Kind::Cell});
    const Set operands = joined(joined(items, {kUnknown}), load(totals, kAll));
    store(totals, kAll, apply_any(find_operator("aten::add"), "add", {{operands, operands}}));
    return joined(operands, load(totals, kAll));
  }
  if (name != "sorted" && name != "min" && name != "max") return std::nullopt;
  Set items = arguments.positional.size() > 1 ? Set() : items_of(first);
  if (arguments.positional.size() != 1) add(items, Call{arguments.positional, {}, arguments.more}.all());
  const Call options{{}, arguments.named, {}, arguments.more_named};
  const Set keys = options.at(0, "key");
  if (!items.empty()) compare(joined(call(keys, {{items}}), keys.empty() || has(keys, kNone) ? items : Set()));
  return name == "sorted" ? Set{make_container(Form::List, items)} : joined(items, options.at(0, "default"));
}

// Whether a plain container is of one of the types, where its form alone tells.
std::optional<bool> Flow::is_of_builtin(Id container, const Set& types) {
  const Origin& origin = origins_[container];
  if (!is_container(container) || origin.form == Form::Object || has_members(container)) return std::nullopt;
  constexpr std::string_view kTypes[] = {"bool", "dict", "float", "int", "set", "str", "tuple", "type"};
  bool fits = false;
  for (const Id type : types) {
    auto* callable = origins_[type].kind == Kind::Known ? origins_[type].value.object_as<Callable>() : nullptr;
    const std::string name = callable && callable->as_operator()
                                 ? str(find_attribute(origins_[type].value, Symbol("__name__")).value_or(""))
                                 : "";
    // A frozenset has the form of a set, and what a dict's keys combine to has that of a list.
    const bool may_be_set = origin.form == Form::Set || origin.form == Form::List;
    if (!lists(kTypes, name) || (name == "set" && may_be_set)) return std::nullopt;
    fits |= (name == "dict" && origin.form == Form::Dict) || (name == "tuple" && origin.form == Form::Tuple);
  }
  return fits;
}

std::optional<Flow::Set> Flow::apply_test(std::string_view name, const Call& arguments) {
  Set answers;
  const auto answer = [&](bool holds) { add(answers, {known(holds)}); };
  if (name == "__not__" || name == "Bool") {
    const auto [may_fail, may_hold] = truth_of(arguments.at(0));
    if (may_fail || arguments.positional.empty()) answer(name == "__not__");
    if (may_hold) answer(name == "Bool");
    return answers;
  }
  if (name == "__is__" || name == "__isnot__") {
    const Set other = arguments.at(1);
    if (other.size() != 1 || origins_[other[0]].kind != Kind::Known) return Set{kUnknown};
    const Value known = origins_[other[0]].value;
    if (!known.is_none() && !known.object_as<Callable>()) return Set{kUnknown};
    const Operator& is = find_operator("aten::__is__");
    for (const Id id : arguments.at(0)) {
      const Kind kind = origins_[id].kind;
      if (kind == Kind::Known) {
        Value pair[] = {origins_[id].value, known};
        answer(is.call({pair}).as_bool() == (name == "__is__"));
      } else if (id > kSetting && (known.is_none() || kind == Kind::Container || kind == Kind::Instance)) {
        answer(name != "__is__");
      } else {
        add(answers, {kUnknown});
      }
    }
    return answers;
  }
  if (name == "callable" || name == "issubclass" || name == "IsSequence" || name == "IsMapping") return Set{kUnknown};
  if (name != "isinstance") return std::nullopt;
  // The classes come as one, or as a tuple that has just been made.
  Set types;
  const Set given = arguments.at(1);
  for (const Id type : given) add(types, origins_[type].form == Form::Tuple ? values_of(type) : Set{type});
  const bool is_one_test =
      given.size() == 1 && (origins_[given[0]].kind == Kind::Known || origins_[given[0]].length == std::ssize(types));
  for (const Id id : arguments.at(0)) {
    const Origin& origin = origins_[id];
    const Value value = origin.kind == Kind::Instance ? sample_of(origin.value) : origin.value;
    const bool is_settled =
        origin.kind == Kind::Known ? !is_container(id) : origin.kind == Kind::Instance && !value.is_none();
    if (const std::optional<bool> fits = is_one_test ? is_of_builtin(id, types) : std::nullopt) {
      answer(*fits);
      continue;
    }
    bool holds = false;
    const auto is_clear = [&](Id type) {
      return origins_[type].kind == Kind::Known &&
             !failure_of([&] { holds |= is_instance(value, origins_[type].value); });
    };
    is_settled&& is_one_test&& std::ranges::all_of(types, is_clear) ? answer(holds) : void(add(answers, {kUnknown}));
  }
  return answers;
}

std::optional<Flow::Set> Flow::fold(const Operator& op, std::string_view name, const Call& arguments) {
  if (!lists(kFolded, name) || !arguments.named.empty() || !arguments.more.empty() || !arguments.more_named.empty()) {
    return std::nullopt;
  }
  Set results;
  std::vector<Set> cases{{}};
  for (const Set& argument : arguments.positional) {
    std::vector<Set> longer;
    for (const Id id : argument) {
      const Value& value = origins_[id].value;
      const bool is_constant = origins_[id].kind == Kind::Known &&
                               (is_plain(id) || (value.is_tuple() && value.is_immutable() && !has_class(value)));
      if (id == kSetting) results = {kSetting};
      if (id == kSetting) continue;
      if (!is_constant || longer.size() + cases.size() > kMostFoldedCases) return std::nullopt;
      for (const Set& start : cases) longer.emplace_back(start).push_back(id);
    }
    cases = std::move(longer);
  }
  for (const Set& operands : cases) {
    // Counting must come to an end.
    const bool is_arithmetic =
        (name.starts_with("add") || name == "remainder") && (operands.empty() || !origins_[operands[0]].value.is_str());
    if (is_arithmetic && !maker_of(0, "aten::len")) {
      add(results, {kUnknown});
      continue;
    }
    if (!folded_.contains({&op, operands})) {
      std::vector<Value> values;
      for (const Id id : operands) values.push_back(origins_[id].value);
      Value result;
      const bool is_known = op.exists() && !failure_of([&] { result = op.call({values}); }) &&
                            (!result.is_str() || result.as_str().size() <= kLongestFoldedText);
      const Id id = is_known ? known(result) : kUnknown;
      folded_[{&op, operands}] = id;
    }
    add(results, {folded_[{&op, operands}]});
  }
  return results;
}

// The instruction that has given an input of the running operator, if it has that name.
const Instruction* Flow::maker_of(size_t input, std::string_view name) const {
  const Instruction* user = here_.instruction;
  if (!user || user->op != Op::Operator || input >= user->inputs.size()) return nullptr;
  const auto maker = here_.makers.find(user->inputs[input]);
  return maker != here_.makers.end() && maker->second->target->name() == name ? maker->second : nullptr;
}

// Works out a slice of constant strings, as in key[len(prefix):].
std::optional<Flow::Set> Flow::cut_text(const Set& texts) {
  const Instruction* slice = maker_of(1, "prim::slice");
  const auto is_text = [&](Id id) { return is_exact_key(id) && origins_[id].value.is_str(); };
  if (!slice || slice->inputs.size() != 3 || texts.size() > kMostFoldedCases || !std::ranges::all_of(texts, is_text)) {
    return std::nullopt;
  }
  std::vector<Value> bounds;
  for (const Set& bound : arguments_of(*slice).positional) {
    if (bound.size() != 1 || (bound[0] != kNone && !is_exact_key(bound[0]))) return std::nullopt;
    bounds.push_back(origins_[bound[0]].value);
  }
  Set parts;
  for (const Id text : texts) {
    failure_of([&] {
      Value operands[] = {origins_[text].value, Value::slice(bounds[0], bounds[1], bounds[2])};
      add(parts, {known(find_operator("aten::__getitem__").call({operands}))});
    });
  }
  return parts;
}

// False alone, if nothing can give any of the objects such an attribute.
Flow::Set Flow::has_attribute(const Set& owners, const Set& names) {
  const auto is_followed = [&](Id owner) { return has_members(owner) && !is_container(owner); };
  const auto is_ordinary = [&](Id name) {
    return is_exact_key(name) && origins_[name].value.is_str() && !origins_[name].value.as_str().starts_with("__");
  };
  const bool is_absent = read_named(owners, names, Access::Test).empty() && std::ranges::all_of(owners, is_followed) &&
                         std::ranges::all_of(names, is_ordinary);
  return {is_absent && options_.fixes_settings ? known(false) : kUnknown};
}

// What is known of a string that is built from `first` and from more that is not known, as in f"layer{index}".
Flow::Set Flow::start_of_text(std::string_view name, const Set& first) {
  const bool is_template = name == "format" || name == "remainder";
  if (!is_template && name != "JoinStrings" && name != "add" && name != "add_") return {kUnknown};
  Set texts;
  for (const Id id : first) {
    const Value& text = origins_[id].value;
    const std::string start =
        text.is_str() ? text.as_str().substr(0, is_template ? text.as_str().find_first_of("{%") : std::string::npos)
                      : "";
    add(texts, {id == kSetting  ? kSetting
                : start.empty() ? kUnknown
                                : intern({Kind::Prefix, origins_[known(start)].value})});
  }
  return texts.empty() ? Set{kUnknown} : texts;
}

Flow::Set Flow::apply_any(const Operator& op, std::string_view name, const Call& arguments) {
  const Set given = arguments.all();
  const Set first = arguments.at(0);
  if (std::ranges::all_of(given, [&](Id id) { return is_plain(id); })) return start_of_text(name, first);
  const bool may_format = name == "remainder" && std::ranges::any_of(first, [&](Id id) { return is_plain(id); });
  if (lists(kTextMakers, name) || may_format) {
    show_as_text(given);
    if (name == "print") {
      call(read(Call{{}, arguments.named}.at(0, "file"), Symbol("write"), Access::Call), {{{kUnknown}}});
    }
    // A template may name attributes, as in "{0.width}".
    for (const Id id : name == "format" ? first : Set()) {
      const std::string text = origins_[id].value.is_str() ? origins_[id].value.as_str() : "";
      const size_t mark = text.find_first_of(".}:", text.find('{'));
      if (mark != std::string::npos && text[mark] == '.') escape(given);
    }
    if (!may_format) return start_of_text(name, first);
  }
  const std::string_view stem = stem_of(name);
  const Set rest = arguments.without_first().all();
  const bool makes_container = lists(kCombinations, stem);
  Set results = first.empty() ? Set{kUnknown} : Set();
  for (const Id id : first) {
    std::optional<Set> own = op.is_in_place() ? call_special(id, format("__i{}__", stem), {{rest}}) : std::nullopt;
    if (!own) own = call_special(id, format("__{}__", stem), arguments.without_first());
    if (own || !is_container(id) || !makes_container) add(results, own ? *own : start_of_text(name, {id}));
  }
  if (arguments.positional.size() == 2) add(results, call_specials(rest, {format("__r{}__", stem)}, first));
  if (name == "len" || name == "_set_item") return results;
  if (name == "divmod") {
    return joined(results, {make_sequence(Form::Tuple, {call_specials(given, {"__floordiv__", "__rfloordiv__"}, given),
                                                        call_specials(given, {"__mod__", "__rmod__"}, given)})});
  }
  if (lists(kComparisons, name)) {
    const auto lacks_own = [&](Id id) { return !has_members(id) || !member_of(id, Symbol("__contains__")).method; };
    Set searched;
    std::ranges::copy_if(name == "__contains__" ? first : Set(), std::back_inserter(searched), lacks_own);
    const Set compared = joined(given, items_of(searched));
    const Set keys = name == "sort" ? call(Call{{}, arguments.named}.at(0, "key"), {{items_of(first)}}) : Set();
    compare(joined(compared, keys));
    return joined(joined(results, {kUnknown}),
                  call_specials(given, {"__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"}, given));
  }

  // Sequences are joined, repeated and cut, and sets are combined.
  for (const Id id : given) {
    if (!is_container(id) || (op.works_on_tensors() && !makes_container && name != "select")) continue;
    const Form form =
        origins_[id].form == Form::Dict || name == "_asdict" || name == "fromkeys" ? Form::Object : origins_[id].form;
    const Id made = make_container(form, {});
    put(made, joined({kUnknown}, form == Form::Object ? keys_of(id) : Set()), joined(values_of(id), keys_of(id)));
    if (has(first, kUnknown) || has(rest, kUnknown)) put(made, {kUnknown}, {kUnknown});
    if (name == "fromkeys") put(made, values_of(id), rest);
    if (name.ends_with('_') || name.ends_with("update")) {
      for (const Id target : first) {
        if (is_container(target)) put(target, {kUnknown}, values_of(id));
      }
    }
    if (name == "select" || name == "wait") add(results, values_of(id));
    add(results, {made});
  }
  Set inside = contents_of(given);
  steps_left_ -= std::ssize(inside) / kOriginsPerStep;
  std::erase_if(inside, [&](Id id) { return is_plain(id) || is_container(id); });
  if (inside.empty() || makes_container) return results;
  call_specials(inside, {"__index__", "__int__", "__float__"});
  if (name == "join" || name == "Size" || name == "prod") items_of(given);

  // What is left takes functions or objects for a purpose that is not known here, as a hook does.
  const Set anything = joined(inside, {kUnknown});
  const bool was_conditional = std::exchange(here_.is_conditional, true);
  Set functions;
  for (const Id id : inside) {
    const Origin& origin = origins_[id];
    auto* callable = origin.kind == Kind::Known ? origin.value.object_as<Callable>() : nullptr;
    if (origin.kind == Kind::Closure || (origin.kind == Kind::Bound && !origin.name) ||
        (callable && (callable->definition() || origin.value.object_as<BoundMethod>()))) {
      functions.push_back(id);
    }
  }
  Set operands;
  std::ranges::set_difference(anything, functions, std::back_inserter(operands));
  for (const Id function : functions) add(results, call_one(function, {.positional = {}, .more = operands}));
  here_.is_conditional = was_conditional;
  for (const Id id : inside) {
    const Origin& origin = origins_[id];
    if (origin.kind == Kind::Known && origin.value.is_object() && !options_.has_host &&
        Context::current().host->is_operand(origin.value)) {
      note_host_call(format("{} is given a {}, which lives in Python only", op.name(), type_name(origin.value)));
    }
  }
  return functions.empty() ? results : joined(results, first);
}

// Each method takes one of `others`, if it takes an argument.
Flow::Set Flow::call_specials(const Set& receivers, std::initializer_list<std::string_view> names, const Set& others) {
  const bool was_conditional = std::exchange(here_.is_conditional, true);
  Set results;
  // Each further constant would be a further visit.
  Set operands = others;
  const auto is_constant = [&](Id id) { return id > kNone && is_plain(id); };
  if (operands.size() > kMostFoldedCases && std::erase_if(operands, is_constant) > 0) add(operands, {kSetting});
  for (const Id receiver : receivers) {
    for (const std::string_view name : has_members(receiver) ? names : std::initializer_list<std::string_view>()) {
      add(results, call_special(receiver, name, {.positional = {}, .more = operands}).value_or(Set()));
    }
  }
  here_.is_conditional = was_conditional;
  return results;
}

void Flow::compare(const Set& values) {
  if (steps_left_ <= 0 || std::ranges::all_of(values, [&](Id id) { return is_plain(id); })) return;
  const Set all = contents_of(values);
  steps_left_ -= std::ssize(all) / kOriginsPerStep;
  call_specials(all, {"__hash__", "__eq__", "__lt__", "__gt__"}, all);
}

void Flow::show_as_text(const Set& values) {
  if (std::ranges::all_of(values, [&](Id id) { return is_plain(id); })) return;
  call_specials(contents_of(values), {"__str__", "__repr__", "__format__"}, {kUnknown});
}

std::pair<bool, bool> Flow::truth_of(const Set& values) {
  bool outcomes[] = {false, false};
  for (const Id id : Set(values)) {
    const Origin& origin = origins_[id];
    bool is_open = origin.kind != Kind::Known;
    if (is_container(id)) {
      is_open |= !load(id, kChanged).empty();
    } else if (origin.value.is_object() && type_name(origin.value) == "NotImplementedType") {
      is_open = true;  // it stands for what the other operand's method gives
    } else if (has_members(id) && !origin.value.member()) {
      is_open = call_special(id, "__bool__", {}) || call_special(id, "__len__", {});
    }
    if (is_open) {
      outcomes[0] = outcomes[1] = true;
    } else {
      outcomes[origin.value.is_object() || truth(origin.value)] = true;
    }
  }
  return {outcomes[0], outcomes[1]};
}

}  // namespace rl
