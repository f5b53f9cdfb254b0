// An operator is run now if its arguments allow that. Otherwise the prelude spells it in TorchScript's operators, or
// it is one of those already.
#include <algorithm>

#include "export/translator.h"

namespace rl {
namespace {

using Kind = Type::Kind;

// These only hold or pass on their arguments, whatever those are.
constexpr std::string_view kCarriers[] = {
    "prim::TupleConstruct",
    "prim::ListConstruct",
    "prim::DictConstruct",
    "prim::slice",
    "prim::fork",
    "prim::unchecked_unwrap_optional",
    "aten::_unwrap_optional",
};
// These act on the world, or ask about it.
constexpr std::string_view kEffects[] = {
    "prim::print", "aten::warn", "aten::is_grad_enabled", "aten::manual_seed", "aten::get_default_dtype",
};
// These look at their items one by one, as the prelude does where they may be unknown.
constexpr std::string_view kWalkers[] = {"prim::sum", "prim::any", "prim::all",
                                         "prim::min", "prim::max", "prim::sorted"};
// Our operators that TorchScript lacks, or that need nothing of the host.
constexpr std::string_view kOwnPackages[] = {"prim::", "attribute::", "math::"};

template <class Table>
bool has(const Table& table, std::string_view name) {
  return std::ranges::count(table, name) > 0;
}

bool is_real_tensor(const Value& value) { return value.is_tensor(); }

bool is_splittable(const Value& value) {
  const auto* unknown = value.object_as<Residual>();
  return value.object_as<Choice>() || (unknown && unknown->type.kind == Kind::Union);
}

// Lists whose items are known one by one can be converted item by item.
Type argument_type(const Value& value) {
  if (!value.is_list()) return script_type_of(value);
  Type type(Kind::Tuple);
  for (const Value& item : value.items()) type.items.push_back(script_type_of(item));
  return type;
}

// A wider type needs no cast in an argument, and one would hide the value's type from the choice of overload.
Type passed_type(const Type& given, const Type& wanted) {
  const auto is_number = [](const Type& type) { return type.kind == Kind::Int || type.kind == Kind::Float; };
  if (wanted.kind == Kind::Any || (wanted.kind == Kind::Scalar && is_number(given))) return given;
  if (wanted.kind == Kind::Scalar && given.kind == Kind::Bool) return Kind::Int;
  if (wanted.kind != Kind::Union) return wanted;
  if (given.kind == Kind::Union || given.kind == Kind::None) return given;
  return passed_type(given, option_like(wanted, given).value_or(wanted.items[0]));
}

std::string spelling_of(const std::string& op) {
  constexpr std::string_view kBuiltins[][2] = {
      {"aten::Int", "int"}, {"aten::Float", "float"}, {"aten::Bool", "bool"}, {"prim::Print", "print"}};
  for (const auto& [name, builtin] : kBuiltins) {
    if (op == name) return std::string(builtin);
  }
  const size_t colons = op.find("::");
  return (op.starts_with("aten::") ? "torch." : format("ops.{}.", op.substr(0, colons))) + op.substr(colons + 2);
}

bool makes_only_tensors(const Operator& op) {
  return std::ranges::all_of(op.schemas(), [](std::string_view schema) {
    return schema.substr(schema.rfind("->")).find("Tensor") != std::string_view::npos;
  });
}

// The prelude's name for an operator.
Value spelled_out(const Operator& op) {
  const std::string& name = op.name().text();
  const size_t colons = name.find("::");
  const std::string member = name.substr(colons + 2);
  const Value method = op.dialect().method ? prelude_function("method_" + member) : Value();
  return method.is_none() ? prelude_function(name.substr(0, colons) + "_" + member) : method;
}

}  // namespace

Value Translator::apply(std::string_view op, Values arguments) { return apply(find_operator(op), {arguments}); }

Value Translator::apply(const Operator& op, Arguments arguments) {
  const std::string& name = op.name().text();
  const std::span<Value> values = arguments.values;
  if (name.starts_with("static::")) return apply_intrinsic(std::string_view(name).substr(8), values);
  if (name.starts_with("raw::")) {
    if (name == "raw::range_length") return write_call("aten::__range_length", arguments, false);
    const bool is_prim = name.starts_with("raw::prim_");
    return write_call((is_prim ? "prim::" : "aten::") + name.substr(is_prim ? 10 : 5), arguments, false);
  }
  if (std::optional<Value> result = apply_own(op, arguments)) return std::move(*result);
  for (size_t i = 0; i < values.size() && !has(kCarriers, name); ++i) {
    if (i == 0 ? !is_splittable(values[i]) : !values[i].object_as<Choice>()) continue;
    return split(Value(values[i]), [&](const Value& option) {
      Values changed(values.begin(), values.end());
      changed[i] = option;
      return apply(op, {changed, arguments.keywords});
    });
  }
  if (std::optional<Value> result = evaluate_now(op, arguments)) return std::move(*result);

  const bool is_script = op.dialect().archive_version > 0;
  const std::vector<std::string_view> schemas = op.schemas();
  const auto starts = [&](std::string_view prefix) {
    return std::ranges::any_of(schemas, [&](std::string_view schema) { return schema.starts_with(prefix); });
  };
  if (starts("script") && !schemas[0].starts_with("script::") && !values.empty()) {
    const bool on_numbers =
        script_type_of(values[0]).kind >= Kind::Bool && script_type_of(values[0]).kind <= Kind::Scalar;
    if (name != "aten::div" || !on_numbers) obstruct(format("{} meant something else in that archive's version", name));
  }
  const bool differs = is_script && starts("script") && name != "aten::append";
  if (const Value function = differs ? Value() : spelled_out(op); !function.is_none()) {
    return call(adopt(function), arguments);
  }

  const bool is_own =
      std::ranges::any_of(kOwnPackages, [&](std::string_view package) { return name.starts_with(package); });
  if (!op.exists() && !is_own && !op.dialect().is_sealed() && !in_prelude() &&
      (resolve_region(here_.region) == 0 || !is_installed(*site_->source))) {
    obstruct(format("the operator {} is not supported", name), true);
  }
  const std::string member = name.substr(name.find("::") + 2);
  if (name.starts_with("math::")) {
    Values all{adopt(find_operator("raw::" + member).as_callable())};
    all.insert(all.end(), values.begin(), values.end());
    return call_prelude("call_math", std::move(all));
  }
  const std::string target = name.starts_with("attribute::") ? "prim::" + member : name;
  if (!in_prelude() && !values.empty() &&
      schemas.size() == static_cast<size_t>(std::ranges::count_if(schemas, [](std::string_view schema) {
        return schema.substr(schema.find('(')).starts_with("(Tensor ");
      }))) {
    note_tensor_use(values[0]);
  }
  return write_call(target, arguments, !is_script);
}

// The operators that have to do with the translator's own kinds of value.
std::optional<Value> Translator::apply_own(const Operator& op, Arguments arguments) {
  const Symbol name = op.name();
  const std::span<Value> values = arguments.values;
  auto* unknown = values.empty() ? nullptr : values[0].object_as<Residual>();
  if (name == "prim::MakeCell") return make_object({});
  if (name == "prim::LoadCell") return load_field(*values[0].object_as<ObjectStandIn>(), Symbol("value"));
  if (name == "prim::StoreCell") {
    return store_field(*values[0].object_as<ObjectStandIn>(), Symbol("value"), values[1]), Value();
  }
  if (name == "prim::RaiseException") {
    const std::string kind = values.size() > 1 && values[1].is_str() ? values[1].as_str() : "";
    raise(kind.substr(kind.rfind('.') + 1), values[0]);
  }
  if (name == "prim::CheckBound" && unknown) {
    if (!unknown->may_be_unbound) return Value();
    const Value bound = split(values[0], [&](const Value& option) {
      if (option.is_none()) {
        raise("UnboundLocalError", format("the variable '{}' has no value here", values[1].as_str()));
      }
      return option;
    });
    here_.narrowed.emplace_back(values[0], bound);
    return Value();
  }
  if (name == "aten::__is__" || name == "aten::__isnot__") {
    if (!is_opaque(values[0]) && !is_opaque(values[1])) return std::nullopt;
    if (values[0].object_as<Choice>() || values[1].object_as<Choice>()) return std::nullopt;
    const bool wanted = name == "aten::__is__";
    const Value& other = values[unknown != nullptr];
    const Value& subject = values[unknown == nullptr];
    if (!subject.object_as<Residual>() || values[0].is(values[1])) return values[0].is(values[1]) == wanted;
    if (other.is_none()) {
      return test_type(subject, [&](const Type& type) { return (type.kind == Kind::None) == wanted; });
    }
    const Value same = call_prelude("is_same", {subject, other});
    return wanted ? same : apply("aten::__not__", {same});
  }
  if (name == "aten::__not__" && unknown && !unknown->tested.is_none()) {
    const Value result = emit(format("torch.__not__({})", unknown->code), Kind::Bool);
    Residual& opposite = *result.object_as<Residual>();
    opposite.tested = unknown->tested;
    for (const bool side : {false, true}) opposite.narrowed[side] = unknown->narrowed[!side];
    return result;
  }
  if (name == "prim::isinstance" && !values[0].object_as<Choice>()) return test_instance(values[0], values[1]);
  if (unknown && unknown->type.kind != Kind::Union) {
    if (name == "prim::type" && op.dialect().archive_version == 0) {
      test_type(values[0], [](const Type& /*type*/) { return true; });
      return adopt(call(op.as_callable(), Values{sample_of(values[0])}));
    }
    if (name == "prim::getattr" || name == "prim::hasattr") {
      return attribute_of_unknown(name == "prim::hasattr", values);
    }
  }
  if (name == "prim::type" && values[0].object_as<ObjectStandIn>()) return values[0].as_object().type();
  if (name == "prim::type" && !is_opaque(values[0])) return adopt(call(op.as_callable(), Values{sample_of(values[0])}));
  if (name == "prim::CallUnpacked" && is_opaque(values[1])) {
    return call_prelude("call_with_sizes", {values.begin(), values.end()});
  }

  if (name == "aten::no_grad" || name == "aten::enable_grad" || name == "aten::inference_mode" ||
      name == "aten::set_grad_enabled") {
    const auto mode = make_ref<GradSwitch>();
    mode->enabled = name == "aten::enable_grad";
    if (name == "aten::inference_mode" && !values.empty() && !values[0].is(true)) {
      obstruct("TorchScript has no inference mode");
    }
    if (name == "aten::set_grad_enabled") {
      mode->enabled = values[0];
      mode->previous = emit("torch.is_grad_enabled()", Kind::Bool);
      write_call(name.text(), {values}, false);
    }
    return mode;
  }
  if (name == "prim::Enter") {
    std::optional<Value> result =
        values[0].object_as<GradSwitch>() ? Value() : call(op.as_callable(), Values{values[0]});
    switches_ = {values[0]};
    return result;
  }
  return std::nullopt;
}

Value Translator::attribute_of_unknown(bool only_asks, std::span<Value> values) {
  if (!values[1].is_str()) throw NeedsValue();
  const Value sample = sample_of(values[0]);
  const std::string& name = values[1].as_str();
  const Operator& property = find_operator("attribute::" + name);
  const Operator& method = find_operator("aten::" + name, {.method = true});
  const bool is_property = property.takes_receiver(sample);
  if (!is_property && !method.takes_receiver(sample)) {
    obstruct(format("a {} has no attribute {} in TorchScript", type_name(sample), name));
  }
  if (only_asks || values.size() > 2) {
    test_type(values[0], [](const Type& /*type*/) { return true; });
  } else {
    note_tensor_use(values[0]);
  }
  if (only_asks) return true;
  if (is_property) return apply(property, {values.first(1)});
  return make_ref<BoundMethod>(values[0], Ref<Callable>(adopt(method.as_callable()).object_as<Callable>()));
}

Value Translator::test_instance(const Value& value, const Value& type) {
  const auto* unknown = value.object_as<Residual>();
  if (value.object_as<Stream>()) return false;
  if (!unknown) return is_instance(value, type);
  return test_type(value, [&](const Type& option) {
    return is_instance(
        option.kind == Kind::Tensor && unknown->original.is_tensor() ? unknown->original : sample_of(option), type);
  });
}

// What the prelude asks of the translator.
Value Translator::apply_intrinsic(std::string_view name, std::span<Value> values) {
  auto* unknown = values.empty() ? nullptr : values[0].object_as<Residual>();
  if (name == "is_known") return !any_part(values[0], is_opaque);
  if (name == "is_unknown") return is_opaque(values[0]);
  if (name == "is_object") return values[0].is_object() && !is_opaque(values[0]);
  if (name == "is_typeable") return is_expressible(script_type_of(values[0]));
  if (name == "is_int") return script_type_of(values[0]).kind == Kind::Int;
  if (name == "refuse") obstruct(values[0].as_str());
  if (name == "name_of") {
    const auto* bound = values[0].object_as<BoundMethod>();
    const auto* callee = original_of(bound ? Value(bound->method) : values[0]).object_as<Callable>();
    return callee && callee->as_operator() ? callee->name() : "";
  }
  if (name == "inexact") return method_.is_exact &= is_installed(*CallFrame::user_site()->source), Value();
  if (name == "as_tuple" && !unknown) return Value::tuple(values[0].items());
  if (name == "as_tuple" || name == "rough") {
    const auto copy = make_ref<Residual>(unknown ? unknown->code : code_of(values[0]), script_type_of(values[0]));
    copy->is_rough = name == "rough";
    if (name == "as_tuple") copy->type.kind = Kind::Sequence;
    return copy;
  }
  if (name == "indices") {
    return emit("annotate(List[Optional[Tensor]], [])", {Kind::List, {Type::optional(Kind::Tensor)}});
  }
  if (name == "admit") {
    if (!unknown) make_real(values[0]);
    Type wanted(values.size() == 2 ? Kind::List : Kind::Dict);
    for (const Value& part : values.subspan(1)) wanted.items.push_back(script_type_of(part));
    return learn(unknown->births, wanted), Value();
  }
  if (name == "choose") {
    const auto choice = make_ref<Choice>();
    choice->selector = code_of(values[1]);
    choice->options = values[0].items();
    return choice;
  }
  if (name == "stream") {
    const auto stream = make_ref<Stream>();
    stream->length = values[0];
    stream->item = values[1];
    stream->is_reusable = values.size() > 2;
    stream->region = here_.region;
    return stream;
  }
  if (name == "open_stream") {
    auto* stream = values[0].object_as<Stream>();
    if (!stream) return {};
    if (!stream->is_reusable &&
        (std::exchange(stream->is_used, true) || resolve_region(stream->region) != resolve_region(here_.region))) {
      obstruct("TorchScript cannot keep an iterator");
    }
    return Value::tuple({stream->length, stream->item});
  }
  ensure(name == "numbers", "the prelude asks known questions");
  // Nested lists for torch.tensor, which has floats if any of them does.
  Type type = script_type_of(values[0]);
  Type* item = &type;
  for (; is_listed(*item) || item->kind == Kind::Tuple; item = item->items.data()) {
    *item = widen({Kind::List, {Kind::Any}}, *item);
  }
  const auto may_be_either = [](const Value& part) {
    return is_opaque(part) && mentions(script_type_of(part), Kind::Scalar);
  };
  if (item->kind == Kind::Tensor || item->kind == Kind::Union || any_part(values[0], may_be_either)) {
    obstruct("TorchScript makes tensors only of numbers that have one type");
  }
  if (item->kind == Kind::Any || item->kind == Kind::Scalar) *item = Kind::Float;
  return emit(convert(values[0], type, false), type);
}

std::optional<Value> Translator::evaluate_now(const Operator& op, Arguments arguments) {
  const std::string& name = op.name().text();
  const std::span<Value> values = arguments.values;
  if (!op.exists() || has(kEffects, name)) return std::nullopt;
  const bool has_object =
      std::ranges::any_of(values, [](const Value& value) { return value.object_as<ObjectStandIn>(); });
  if (!has(kCarriers, name) && !has_object) {
    const bool on_container = !values.empty() && !is_opaque(values[0]) && values[0].identity();
    if (makes_only_tensors(op) || (!on_container && std::ranges::any_of(values, is_opaque))) return std::nullopt;
  }
  const bool is_known = std::ranges::none_of(values, [](const Value& value) { return any_part(value, is_opaque); });
  for (const Value& value : has(kCarriers, name) ? std::span<Value>() : values) use_iterator(value);
  Values copies(values.begin(), values.end());
  const int names = names_;
  const auto give_up = [&]() -> std::optional<Value> {
    // It cannot be done again, once it has run a part of the program.
    const bool moved_on = std::ranges::any_of(values, [](const Value& value) { return value.object_as<Iterator>(); });
    if (names != names_ || moved_on) obstruct(format("TorchScript cannot do {} on these values", name));
    if (!values.empty()) note_change(values[0]);
    return std::nullopt;
  };
  if (has(kWalkers, name) && (!is_known || std::ranges::any_of(values, &Value::is_object))) return std::nullopt;
  try {
    const Value result = op.call({copies, arguments.keywords});
    if (any_part(result, is_real_tensor)) return give_up();
    if (!values.empty()) note_change(values[0]);
    return born(result);
  } catch (const NeedsValue&) {
    return give_up();
  } catch (const Error& error) {
    const bool is_lookup = error.type == kIndexError || error.type == kKeyError || error.type == kAttributeError;
    if (is_known || is_lookup || error.type == kMemoryError) throw;
    return give_up();
  }
}

void Translator::note_tensor_use(const Value& value) {
  const auto* unknown = value.object_as<Residual>();
  if (unknown && unknown->parameter >= 0 && unknown->type.kind == Kind::Tensor && !in_prelude()) {
    method_.parameters[unknown->parameter].is_exact = true;
  }
}

Value Translator::write_call(const std::string& op, Arguments arguments, bool gives_tuples) {
  const std::span<Value> values = arguments.values;
  const std::span<const Signature> overloads = model_.signatures(op);
  CallTypes call{{}, arguments.keywords};
  for (const Value& value : values) call.types.push_back(argument_type(value));
  const std::optional<Match> match = match_overload(overloads, call);
  if (!match) return write_unmatched_call(op, arguments, gives_tuples);

  const bool joins_text = op == "aten::add" || op == "aten::format" || op == "aten::warn" || op == "prim::Print";
  const bool was_message = std::exchange(is_message_, joins_text);
  // What the result holds, or what is stored in a container, may be changed later.
  const bool escapes = std::ranges::any_of(match->arguments, &Match::Passed::is_written)
                           ? !match->result.items.empty() || call.types[0].kind != Kind::Tensor
                           : false;
  std::vector<std::string> codes;
  bool is_rough = false;
  for (const Match::Passed& passed : match->arguments) {
    Value value = values[passed.sources[0]];
    if (passed.makes_list) {
      Values items;
      for (const size_t source : passed.sources) items.push_back(values[source]);
      value = Value::tuple(std::move(items));
    }
    if (passed.is_written && (value.is_list() || value.is_dict())) make_real(value);
    const auto* unknown = value.object_as<Residual>();
    if (passed.is_written && unknown && unknown->code.starts_with("CONSTANTS")) {
      obstruct("it writes to a tensor that no module holds");
    }
    is_rough |= unknown && unknown->is_rough;
    const Type given = script_type_of(value);
    const Type type =
        escapes && !passed.is_written && passed.type.kind != Kind::Any ? passed.type : passed_type(given, passed.type);
    std::string code;
    if (value.is_sequence() && !escapes && type.kind == Kind::List && mentions(match->result, Kind::List)) {
      code = convert_container(value, type, true);
    } else {
      code = convert(value, type, escapes);
    }
    codes.push_back(passed.keyword ? format("{}={}", passed.keyword, code) : code);
  }
  is_message_ = was_message;

  Type type = match->result;
  if (!is_expressible(type) || type.kind == Kind::Any) {
    obstruct(format("TorchScript has no type for the result of {}", op));
  }
  if (!type.fields.empty()) type.name = op.substr(op.find("::") + 2);
  const auto has_tensor = [](const Type& given) { return mentions(given, Kind::Tensor); };
  if (gives_tuples && type.kind == Kind::List && std::ranges::any_of(call.types, has_tensor) &&
      call.types[0].kind != Kind::Dict) {
    type.kind = Kind::Sequence;
  }
  if (op == "prim::dtype" && gives_tuples) type = Kind::DType;
  // TorchScript's strings are bytes.
  if (!call.types.empty() && call.types[0].kind == Kind::Str && gives_tuples && !joins_text) method_.is_exact = false;
  Value result = emit(format("{}({})", spelling_of(op), join(codes)), type);
  if (auto* unknown = result.object_as<Residual>()) unknown->is_rough = is_rough;
  return result;
}

Value Translator::write_unmatched_call(const std::string& op, Arguments arguments, bool gives_tuples) {
  Values values(arguments.values.begin(), arguments.values.end());
  const auto again = [&] { return write_call(op, {values, arguments.keywords}, gives_tuples); };
  // TorchScript's factories lack this argument.
  const auto flag = std::ranges::find(arguments.keywords, Symbol("requires_grad"));
  if (flag != arguments.keywords.end()) {
    const Value wanted = std::exchange(values[arguments.positional_count() + (flag - arguments.keywords.begin())], {});
    if (!wanted.is_none()) return wanted.is(false) ? again() : apply("aten::requires_grad_", {again(), wanted});
  }
  for (Value& value : values) {
    if (is_splittable(value)) {
      return split(Value(value), [&](const Value& option) {
        const Value whole = std::exchange(value, option);
        const std::unique_ptr<Value, std::function<void(Value*)>> restore(&value, [&](Value* slot) { *slot = whole; });
        return again();
      });
    }
    const auto part =
        value.is_sequence() ? std::ranges::find_if(value.items(), is_splittable) : Values::const_iterator();
    if (!value.is_sequence() || part == value.items().end()) continue;
    return split(Value(*part), [&, index = part - value.items().begin()](const Value& option) {
      Values items = value.items();
      items[index] = option;
      Values changed = values;
      changed[&value - values.data()] = Value::tuple(std::move(items));
      return write_call(op, {changed, arguments.keywords}, gives_tuples);
    });
  }
  std::vector<std::string> types;
  CallTypes call{{}, arguments.keywords};
  for (const Value& value : values) {
    types.push_back(to_annotation(script_type_of(value)));
    call.types.push_back(argument_type(value));
  }
  // With a None that our own operator refuses too, the program raises here.
  std::vector<Signature> own;
  for (const std::string_view schema : find_operator(op).schemas()) own.emplace_back(schema);
  const auto is_none = [](const Value& value) {
    return any_part(value, [](const Value& part) { return part.is_none(); });
  };
  if (!own.empty() && std::ranges::any_of(values, is_none) && !match_overload(own, call) &&
      resolve_region(here_.region) != 0) {
    raise(kTypeError, format("{} does not take arguments of types ({})", op, join(types)));
  }
  obstruct(format("TorchScript has no {} for ({})", op, join(types)));
}

}  // namespace rl
