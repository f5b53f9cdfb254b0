#include "export/translator/intrinsics.h"

namespace rl::translation {
namespace {

// The name of the operator behind a function or a bound method, or else "".
std::string operator_name_of(const Value& function) {
  const auto* bound = function.object_as<BoundMethod>();
  const auto* callee = original_of(bound ? Value(bound->method) : function).object_as<Callable>();
  return callee && callee->as_operator() ? callee->name() : "";
}

}  // namespace

Value Intrinsics::apply(std::string_view name, std::span<Value> values) {
  if (name == "is_known") return !any_part(values[0], is_opaque);
  if (name == "is_unknown") return is_opaque(values[0]);
  if (name == "is_object") return values[0].is_object() && !is_opaque(values[0]);
  if (name == "is_typeable") return is_expressible(script_type_of(values[0]));
  if (name == "is_int") return script_type_of(values[0]).kind == Kind::Int;
  if (name == "is_flat") return context_.model.is_flat;
  if (name == "has_default") return values[0].is_dict() && !values[0].as_dict().factory.is_none();
  if (name == "name_of") return operator_name_of(values[0]);
  if (name == "as_tuple") return as_tuple(values[0]);
  if (name == "rough") return rough(values[0]);
  if (name == "indices") return context_.builder.emit_empty_list({Kind::List, {Type::optional(Kind::Tensor)}});
  if (name == "choose") return make_ref<Choice>(lifter_.lift(values[1]), values[0].items());
  if (name == "stream") return make_stream(values);
  if (name == "open_stream") return open_stream(values[0]);
  if (name == "numbers") return numbers(values[0]);
  if (name == "refuse") obstruct(values[0].as_str());
  if (name == "admit") {
    admit(values[0], values.subspan(1));
    return {};
  }
  ensure(name == "inexact", "the prelude calls only known intrinsics");
  if (!CallFrame::user_site()->source->library) context_.exactness.mark_inexact();
  return {};
}

// A list of unknown length stays a list in the saved code, but counts as a tuple from here on.
Value Intrinsics::as_tuple(const Value& sequence) {
  const auto* unknown = sequence.object_as<Residual>();
  if (!unknown) return Value::tuple(sequence.items());
  lifter_.check_use(*unknown);
  Type type = unknown->type;
  type.kind = Kind::Sequence;
  return make_ref<Residual>(unknown->code, std::move(type));
}

Value Intrinsics::rough(const Value& text) {
  const auto* unknown = text.object_as<Residual>();
  const auto marked = make_ref<Residual>(unknown ? unknown->code : lifter_.lift(text), script_type_of(text));
  marked->is_rough = true;
  return marked;
}

// Makes a container exist at run time, with a type that can hold the entry: an item, or a key and an item.
void Intrinsics::admit(const Value& container, std::span<const Value> entry) {
  if (container.is_none()) branches_.raise(kTypeError, "'NoneType' object does not support item assignment");
  const auto* unknown = container.object_as<Residual>();
  if (!unknown) escapes_.materialize(container);
  Type wanted(entry.size() == 1 ? Kind::List : Kind::Dict);
  for (const Value& part : entry) wanted.items.push_back(script_type_of(part));
  escapes_.widen_sites(unknown->allocation_sites, wanted);
}

// Takes a length and a function of the index. A third argument makes it reusable, as a range is.
Value Intrinsics::make_stream(std::span<const Value> values) {
  const auto stream = make_ref<Stream>();
  stream->length = values[0];
  stream->item = values[1];
  stream->is_reusable = values.size() > 2;
  stream->region = context_.builder.region();
  return stream;
}

// The length and the function of a stream. None for any other value.
Value Intrinsics::open_stream(const Value& value) {
  auto* stream = value.object_as<Stream>();
  if (!stream) return {};
  if (!stream->is_reusable && (std::exchange(stream->is_used, true) || !context_.builder.is_current(stream->region))) {
    obstruct("TorchScript cannot keep an iterator");
  }
  return Value::tuple({stream->length, stream->item});
}

// Nested sequences as nested lists of one type of number, for torch.tensor. That is float if any number is one.
Value Intrinsics::numbers(const Value& nested) {
  Type type = script_type_of(nested);
  Type* item = &type;
  for (; is_listed(*item) || item->kind == Kind::Tuple; item = item->items.data()) {
    *item = widen({Kind::List, {Kind::Any}}, *item);
  }
  const auto may_be_int_or_float = [](const Value& part) {
    return is_opaque(part) && mentions(script_type_of(part), Kind::Scalar);
  };
  if (item->kind == Kind::Tensor || item->kind == Kind::Union || any_part(nested, may_be_int_or_float)) {
    obstruct("TorchScript makes tensors only of numbers that have one type");
  }
  if (item->kind == Kind::Any || item->kind == Kind::Scalar) *item = Kind::Float;
  return context_.builder.emit(lifter_.lift(nested, type), type);
}

}  // namespace rl::translation
