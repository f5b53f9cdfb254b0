// The operators that the translator answers itself, and the questions that the prelude asks of it.
#include <algorithm>

#include "export/translator.h"
#include "runtime/typed_number.h"

namespace rl {
namespace {

using Kind = Type::Kind;

// No schema is matched here, and code from a file may call these with anything.
constexpr std::pair<std::string_view, size_t> kFewestArguments[] = {
    {"prim::RaiseException", 1}, {"prim::CallUnpacked", 3}, {"prim::generator", 2},
    {"prim::StoreCell", 2},      {"prim::CheckBound", 2},   {"prim::hasattr", 2},
    {"prim::getattr", 2},        {"prim::isinstance", 2},   {"aten::__is__", 2},
    {"aten::__isnot__", 2},      {"prim::fork", 1},         {"prim::wait", 1},
    {"aten::wait", 1},           {"prim::Enter", 1},        {"aten::set_grad_enabled", 1},
};

}  // namespace

std::optional<Value> Translator::apply_own(const Operator& op, Arguments arguments) {
  const Symbol name = op.name();
  const std::span<Value> values = arguments.values;
  for (const auto& [known, count] : kFewestArguments) {
    if (name == known && values.size() < count) obstruct(format("{} is given too few arguments", name));
  }
  if (name == "prim::RaiseException") {
    const std::string kind = values.size() > 1 && values[1].is_str() ? values[1].as_str() : "";
    raise(kind.substr(kind.rfind('.') + 1), values[0]);
  }
  if (name == "prim::CallUnpacked" && is_opaque(values[1])) {
    return call_prelude("call_with_sizes", {values.begin(), values.end()});
  }
  if (name == "prim::generator" && truth(values[1])) obstruct("TorchScript has no generator that cleans up");
  if (std::optional<Value> result = apply_to_variable(name, values)) return result;
  if (std::optional<Value> result = values.empty() ? std::nullopt : apply_test(op, values)) return result;
  if (std::optional<Value> result = apply_to_task(name, arguments)) return result;
  return apply_to_context(op, values);
}

std::optional<Value> Translator::apply_to_variable(Symbol name, std::span<Value> values) {
  if (name == "prim::MakeCell") return make_object({});
  if (values.empty()) return std::nullopt;
  if (auto* object = values[0].object_as<ObjectStandIn>()) {
    if (name == "prim::LoadCell") return load_field(*object, Symbol("value"));
    if (name == "prim::StoreCell") return store_field(*object, Symbol("value"), values[1]), Value();
    const bool asks = name == "prim::hasattr" || (name == "prim::getattr" && values.size() == 3);
    const auto field =
        asks && values[1].is_str() ? object->fields.find(Symbol(values[1].as_str())) : object->fields.end();
    if (field != object->fields.end() && !is_surely_set(field->second)) {
      obstruct(format("TorchScript cannot tell whether the object has {} here", field->first));
    }
  }
  const auto* unknown = values[0].object_as<Residual>();
  if (name != "prim::CheckBound" || !unknown) return std::nullopt;
  if (!unknown->may_be_unbound) return Value();
  const Value bound = split(values[0], [&](const Value& option) {
    if (!option.is_none()) return option;
    // None may be its value, too.
    raise_foreseen({"UnboundLocalError", format("the variable '{}' has no value here", values[1].as_str())});
  });
  here_.narrowed.emplace_back(values[0], bound);
  return Value();
}

// Questions about what a value is.
std::optional<Value> Translator::apply_test(const Operator& op, std::span<Value> values) {
  const Symbol name = op.name();
  const auto* unknown = values[0].object_as<Residual>();
  if (name == "aten::__is__" || name == "aten::__isnot__") return test_identity(name == "aten::__is__", values);
  if (name == "aten::__not__" && unknown && !unknown->tested.is_none()) {
    auto opposite =
        make_ref<Residual>(code_of(emit(format("torch.__not__({})", unknown->code), Kind::Bool)), Kind::Bool);
    opposite->tested = unknown->tested;
    for (const bool side : {false, true}) opposite->narrowed[side] = unknown->narrowed[!side];
    return opposite;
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
  if (name != "prim::type" || is_opaque(values[0])) return std::nullopt;
  return values[0].object_as<ObjectStandIn>() ? values[0].as_object().type()
                                              : adopt(call(op.as_callable(), Values{sample_of(values[0])}));
}

std::optional<Value> Translator::test_identity(bool wanted, std::span<Value> values) {
  if (!is_opaque(values[0]) && !is_opaque(values[1])) return std::nullopt;
  if (values[0].object_as<Choice>() || values[1].object_as<Choice>()) return std::nullopt;
  const bool first_is_unknown = values[0].object_as<Residual>() != nullptr;
  const Value& subject = values[!first_is_unknown];
  const Value& other = values[first_is_unknown];
  if (!subject.object_as<Residual>() || subject.is(other)) return subject.is(other) == wanted;
  if (other.is_none()) return test_type(subject, [&](const Type& type) { return (type.kind == Kind::None) == wanted; });
  const Value same = call_prelude("is_same", {subject, other});
  return wanted ? same : apply("aten::__not__", {same});
}

// Forked work runs at once, as it does in our interpreter.
std::optional<Value> Translator::apply_to_task(Symbol name, Arguments arguments) {
  const std::span<Value> values = arguments.values;
  if (name == "prim::fork") {
    const Value result = call_value(values[0], {values.subspan(1), arguments.keywords});
    Ref<TupleType>& type = tuple_types_[format("Future {}", kFutureField)];
    if (!type) type = make_ref<TupleType>("Future", std::vector{Symbol(kFutureField)});
    return Value::tuple({result}, type);
  }
  const bool waits = (name == "prim::wait" || name == "aten::wait") && is_future(script_type_of(values[0]));
  return waits ? std::optional(values[0].items()[0]) : std::nullopt;
}

std::optional<Value> Translator::apply_to_context(const Operator& op, std::span<Value> values) {
  const Symbol name = op.name();
  if (name == "prim::Enter") {
    Value result = values[0].object_as<GradSwitch>() ? Value() : call(op.as_callable(), Values{values[0]});
    switches_ = {values[0]};
    return result;
  }
  if (name != "aten::no_grad" && name != "aten::enable_grad" && name != "aten::inference_mode" &&
      name != "aten::set_grad_enabled") {
    return std::nullopt;
  }
  auto mode = make_ref<GradSwitch>();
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

// TorchScript holds the tensor to the stated type, and Python does not.
Value Translator::list_of_tensor(const Value& tensor, const Type& stated) {
  const Type* item = &stated;
  while (item->kind == Kind::List) item = item->items.data();
  if (script_type_of(tensor).kind != Kind::Tensor || item->kind < Kind::Bool || item->kind > Kind::Float) {
    obstruct("TorchScript's tolist needs a tensor, and a stated type of numbers");
  }
  method_.is_exact = false;
  const Value list = emit(format("annotate({}, ({}).tolist())", model_.spell(stated), code_of(tensor)), stated);
  if (auto* made = list.object_as<Residual>()) made->is_fresh = true;
  return list;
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
  if (const auto* stream = value.object_as<Stream>()) {
    return stream->is_reusable && is_instance(Value::range(0, 0, 1), type);
  }
  // To TorchScript, and so to the prelude, a typed number is a plain one.
  if (in_prelude() && !number_type(value).empty()) return is_instance(value.as_scalar(), type);
  if (!unknown) return is_instance(value, type);
  if (mentions(unknown->type, Kind::Sequence) &&
      is_instance(torch_size({}), type) != is_instance(Value::tuple(), type)) {
    obstruct("TorchScript cannot tell a torch.Size from a tuple");
  }
  return test_type(value, [&](const Type& option) {
    return is_instance(
        option.kind == Kind::Tensor && unknown->original.is_tensor() ? unknown->original : sample_of(option), type);
  });
}

Value Translator::apply_intrinsic(std::string_view name, std::span<Value> values) {
  auto* unknown = values.empty() ? nullptr : values[0].object_as<Residual>();
  if (name == "is_known") return !any_part(values[0], is_opaque);
  if (name == "is_unknown") return is_opaque(values[0]);
  if (name == "is_object") return values[0].is_object() && !is_opaque(values[0]);
  if (name == "is_typeable") return is_expressible(script_type_of(values[0]));
  if (name == "is_int") return script_type_of(values[0]).kind == Kind::Int;
  if (name == "has_default") return values[0].is_dict() && !values[0].as_dict().factory.is_none();
  if (name == "refuse") obstruct(values[0].as_str());
  if (name == "name_of") {
    const auto* bound = values[0].object_as<BoundMethod>();
    const auto* callee = original_of(bound ? Value(bound->method) : values[0]).object_as<Callable>();
    return callee && callee->as_operator() ? callee->name() : "";
  }
  if (name == "is_flat") return model_.is_flat;
  if (name == "inexact") return method_.is_exact &= CallFrame::user_site()->source->library, Value();
  if (name == "as_tuple" && !unknown) return Value::tuple(values[0].items());
  if (name == "as_tuple" || name == "rough") {
    const auto copy = make_ref<Residual>(unknown ? unknown->code : code_of(values[0]), script_type_of(values[0]));
    if (unknown && name == "as_tuple") check_use(*unknown);
    copy->is_rough = name == "rough";
    if (name == "as_tuple") copy->type.kind = Kind::Sequence;
    return copy;
  }
  if (name == "indices") {
    return emit("annotate(List[Optional[Tensor]], [])", {Kind::List, {Type::optional(Kind::Tensor)}});
  }
  if (name == "admit") {
    if (values[0].is_none()) raise(kTypeError, "'NoneType' object does not support item assignment");
    if (!unknown) make_real(values[0]);
    Type wanted(values.size() == 2 ? Kind::List : Kind::Dict);
    for (const Value& part : values.subspan(1)) wanted.items.push_back(script_type_of(part));
    return learn(unknown->allocation_sites, wanted), Value();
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

}  // namespace rl
