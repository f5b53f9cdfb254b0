#include "export/symbolic.h"

#include <algorithm>

#include "export/walk_guard.h"
#include "vm/instance.h"

namespace rl {
namespace {

using Kind = Type::Kind;

Ref<Callable> callable_of(const Value& value) { return Ref<Callable>(value.object_as<Callable>()); }

}  // namespace

std::string ObjectStandIn::repr() const {
  if (allocation_key != 0) throw NeedsValue();
  return rl::repr(original);
}

std::optional<Value> ObjectStandIn::find_attribute(Symbol name) { return handler_.read_attribute(*this, name); }

void ObjectStandIn::set_attribute(Symbol name, Value value) {
  const Ref<Callable> own = handler_.is_module(original) ? nullptr : own_setattr(original.as_object());
  if (!own) return store_attribute(name, std::move(value));
  call(handler_.adopt(own), std::vector<Value>{Ref<Object>(this), name.text(), std::move(value)});
}

void ObjectStandIn::store_attribute(Symbol name, Value value) { handler_.write_attribute(*this, name, value); }

void ObjectStandIn::delete_attribute(Symbol name) { obstruct(format("TorchScript cannot delete .{}", name)); }

Ref<Callable> ObjectStandIn::find_method(Symbol name) {
  if (!original.is_object() || fields.contains(name)) return nullptr;
  return callable_of(handler_.adopt(original.as_object().find_method(name)));
}

Ref<Callable> ObjectStandIn::find_inherited(const Value& base, Symbol name) {
  return callable_of(handler_.adopt(original.as_object().find_inherited(original_of(base), name)));
}

Value ObjectStandIn::type() { return handler_.adopt(original.as_object().type()); }

std::optional<bool> ObjectStandIn::has_instance(const Value& value) {
  return original.as_object().has_instance(sample_of(value));
}

std::string FunctionStandIn::name() const { return nested ? nested->name.text() : callable_of(original)->name(); }

Value FunctionStandIn::call(Arguments arguments) { return handler_.call_function(*this, arguments); }

std::optional<Value> FunctionStandIn::find_attribute(Symbol name) {
  const std::optional<Value> member = nested ? std::nullopt : rl::find_attribute(original, name);
  return member ? std::optional(handler_.adopt(*member)) : std::nullopt;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): an override
void FunctionStandIn::set_attribute(Symbol name, Value /*value*/) {
  obstruct(format("TorchScript cannot change .{} of a class or a function", name));
}

Ref<Callable> FunctionStandIn::find_method(Symbol name) {
  return nested ? nullptr : callable_of(handler_.adopt(original.as_object().find_method(name)));
}

Value FunctionStandIn::allocate() {
  Value bare = nested ? Value() : original.as_object().allocate();
  return bare.is_none() ? bare : Value(handler_.make_object(std::move(bare)));
}

Ref<Callable> FunctionStandIn::find_inherited(const Value& base, Symbol name) {
  return callable_of(handler_.adopt(original.as_object().find_inherited(original_of(base), name)));
}

std::optional<bool> FunctionStandIn::has_instance(const Value& value) {
  return nested ? std::nullopt : original.as_object().has_instance(sample_of(value));
}

Value TupleStandIn::call(Arguments arguments) {
  const Ref<Callable> own = own_new(*original);
  return own ? BoundMethod(Ref<Object>(this), callable_of(handler_.adopt(own))).call(arguments)
             : TupleType::call(arguments);
}

// A tuple that the saved code computes has lost its real class, so it is recognised by name and fields.
std::optional<bool> TupleStandIn::has_instance(const Value& value) {
  const Value sample = sample_of(value);
  const TupleType* type = sample.is_tuple() ? sample.as_tuple().type.get() : nullptr;
  return type && ((type->name() == name() && type->fields == fields) || original->has_instance(sample) == true);
}

Ref<Callable> TupleStandIn::tuple_method(Symbol name) {
  return callable_of(handler_.adopt(original->tuple_method(name)));
}

std::optional<Value> TupleStandIn::tuple_attribute(const Value& tuple, Symbol name) {
  if (const Ref<Callable> getter = property_getter(original, name)) {
    return rl::call(handler_.adopt(getter), std::vector{tuple});
  }
  const std::optional<Value> member = original->tuple_attribute(tuple, name);
  return member ? std::optional(handler_.adopt(*member)) : std::nullopt;
}

std::optional<Value> TupleStandIn::find_attribute(Symbol name) {
  const std::optional<Value> member = original->find_attribute(name);
  return member ? std::optional(handler_.adopt(*member)) : std::nullopt;
}

Ref<Callable> TupleStandIn::find_inherited(const Value& base, Symbol name) {
  return callable_of(handler_.adopt(original->find_inherited(original_of(base), name)));
}

bool is_future(const Type& type) { return type.fields.size() == 1 && type.fields[0] == kFutureField; }

Value original_of(const Value& value) {
  if (const auto* named = value.object_as<TupleStandIn>()) return named->original;
  if (const auto* object = value.object_as<ObjectStandIn>()) return object->original;
  const auto* function = value.object_as<FunctionStandIn>();
  return function && !function->nested ? function->original : value;
}

Value sample_of(const Type& type) {
  std::vector<Value> items;
  for (const Type& item : type.items) items.push_back(sample_of(options_of(settled(item))[0]));
  switch (type.kind) {
    case Kind::None: return {};
    case Kind::Bool: return false;
    case Kind::Int: return 0;
    case Kind::Scalar:
    case Kind::Float: return 0.0;
    case Kind::Str: return "";
    case Kind::DType: return DType::Float32;
    case Kind::Device: return Device::Cpu;
    case Kind::Tensor: return Tensor::allocate(DType::Float32, {0});
    case Kind::List: return Value::list(items);
    case Kind::Sequence:
    case Kind::Tuple: return Value::tuple(items);
    case Kind::Dict: {
      const Value dict = Value::dict();
      dict.as_dict().set(items[0], items[1]);
      return dict;
    }
    default: throw NeedsValue();
  }
}

Value sample_of(const Value& value) {
  if (const auto* residual = value.object_as<Residual>()) {
    if (residual->type.kind == Kind::Scalar) throw NeedsValue();
    return residual->original.is_none() ? sample_of(residual->type) : residual->original;
  }
  if (is_opaque(value)) throw NeedsValue();
  if (DictView::of(value)) return value;
  const WalkGuard guard(value);
  if (value.is_dict()) {
    const Value dict = empty_like(value);
    for (const auto& [key, item] : value.as_dict().entries()) dict.as_dict().set(key, sample_of(item));
    return dict;
  }
  if (!value.is_sequence()) return original_of(value);
  std::vector<Value> items;
  for (const Value& item : value.items()) {
    const auto* part = item.object_as<Residual>();
    items.push_back(part ? sample_of(options_of(part->type)[0]) : is_opaque(item) ? item : sample_of(item));
  }
  if (flavor_of(value) == Flavor::Size) return torch_size(items);
  return value.is_list() ? Value::list(items) : Value::tuple(items, callable_of(original_of(value.as_tuple().type)));
}

bool is_opaque(const Value& value) { return value.object_as<Opaque>() != nullptr; }

bool is_splittable(const Value& value) {
  const auto* unknown = value.object_as<Residual>();
  return value.object_as<Choice>() || (unknown && unknown->type.kind == Kind::Union);
}

bool any_part(const Value& value, bool (*predicate)(const Value&)) {
  if (predicate(value)) return true;
  const WalkGuard guard(value);
  const auto holds = [&](const Value& part) { return any_part(part, predicate); };
  if (value.is_sequence()) return std::ranges::any_of(value.items(), holds);
  if (value.kind() == Value::Kind::Slice) {
    return holds(value.as_slice().start) || holds(value.as_slice().stop) || holds(value.as_slice().step);
  }
  return value.is_dict() && std::ranges::any_of(value.as_dict().entries(), holds, &Dict::Entry::second);
}

Type script_type_of(const Value& value) {
  if (const auto* residual = value.object_as<Residual>()) return residual->type;
  const WalkGuard guard(value);
  if (value.is_tuple()) {
    Type type(Kind::Tuple);
    for (const Value& item : value.items()) type.items.push_back(script_type_of(item));
    if (const Ref<TupleType>& named = value.as_tuple().type) {
      type.name = named->name();
      type.fields = named->fields;
    }
    return type;
  }
  if (value.is_dict() && !value.as_dict().factory.is_none()) return {Kind::Class, {}, "defaultdict"};
  Type type = Type::of(value);
  if (value.is_list()) {
    for (const Value& item : value.items()) type.items[0] = widen(type.items[0], script_type_of(item));
  } else if (value.is_dict()) {
    for (const auto& [key, item] : value.as_dict().entries()) {
      type.items = {widen(type.items[0], script_type_of(key)), widen(type.items[1], script_type_of(item))};
    }
  } else if (type.kind == Kind::Any) {
    type = {Kind::Class, {}, type_name(value)};
  }
  return type;
}

}  // namespace rl
