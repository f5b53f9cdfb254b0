#include "archive/arguments.h"

#include <algorithm>

#include "archive/hooks.h"
#include "ir/function.h"
#include "runtime/complex_number.h"
#include "runtime/container_types.h"
#include "runtime/containers.h"
#include "runtime/protocol.h"
#include "vm/instance.h"

namespace rl {
namespace {

using Kind = Type::Kind;

// The innermost value that did not fit.
using Misfit = const Value*;

std::optional<Value> conform(const Value& value, const Type& type, Misfit& misfit);

// A number, or the element of a tensor that has only one.
std::optional<Scalar> number_in(const Value& value) {
  if (value.is_number()) return value.as_scalar();
  if (value.is_plain_tensor() && value.as_tensor().numel() == 1) {
    return value.as_tensor().item();
  }
  return std::nullopt;
}

std::optional<Value> conform_number(const Value& value, Kind kind) {
  // To TorchScript a dtype is an int.
  if (kind == Kind::Int && value.kind() == Value::Kind::DType) return static_cast<int64_t>(value.as_any_dtype());
  const std::optional<Scalar> number = number_in(value);
  if (!number) return std::nullopt;
  if (kind == Kind::Float) return number->to_double();
  if (kind == Kind::Bool) return number->to_bool();
  if (number->is_floating()) return std::nullopt;
  return number->to_int();
}

std::optional<Value> conform_sequence(const Value& value, const Type& type, Misfit& misfit) {
  const bool is_tuple = type.kind == Kind::Tuple;
  if (!value.is_sequence() || (is_tuple && value.items().size() != type.items.size())) return std::nullopt;
  std::vector<Value> items;
  for (const Value& item : value.items()) {
    std::optional<Value> converted = conform(item, type.items[is_tuple ? items.size() : 0], misfit);
    if (!converted) return std::nullopt;
    items.push_back(std::move(*converted));
  }
  if (!is_tuple) return Value::list(std::move(items));
  return Value::tuple(std::move(items), value.is_tuple() ? value.as_tuple().type : nullptr);
}

std::optional<Value> conform_dict(const Value& value, const Type& type, Misfit& misfit) {
  if (!value.is_dict()) return std::nullopt;
  Value dict = Value::dict();
  for (const auto& [old_key, old_item] : value.as_dict().entries()) {
    std::optional<Value> key = conform(old_key, type.items[0], misfit);
    std::optional<Value> item = key ? conform(old_item, type.items[1], misfit) : std::nullopt;
    if (!item) return std::nullopt;
    dict.as_dict().set(std::move(*key), std::move(*item));
  }
  return dict;
}

std::optional<Value> conform_union(const Value& value, const Type& type, Misfit& misfit) {
  const auto is_its_type = [&](const Type& option) { return has_script_type(value, option); };
  if (((value.is_list() && value.items().empty()) || (value.is_dict() && value.as_dict().entries().empty())) &&
      std::ranges::count_if(type.items, is_its_type) > 1) {
    fail("an empty {} could be more than one of the types in {}", type_name(value), to_annotation(type));
  }
  for (const Type& option : type.items) {
    if (is_its_type(option)) return conform(value, option, misfit);
  }
  for (const Type& option : type.items) {
    Misfit ignored = nullptr;
    if (std::optional<Value> converted = conform(value, option, ignored)) return converted;
  }
  return std::nullopt;
}

// The type that TorchScript finds for an argument that may have any. Where it finds none, a part of this is Any.
Type inferred_type(const Value& value) {
  const RecursionGuard guard;
  const auto of_all = [](const auto& items, const auto& part) {
    std::optional<Type> joint;
    for (const auto& item : items) {
      const Type type = inferred_type(std::invoke(part, item));
      joint = joint ? Type::join(*joint, type) : type;
    }
    return joint.value_or(Type());
  };
  if (script_type_in(value) || (!value.is_sequence() && !value.is_dict())) return carried_type(value);
  if (value.is_list()) return {Kind::List, {of_all(value.items(), std::identity())}};
  if (value.is_dict()) {
    const std::vector<Dict::Entry> entries = value.as_dict().entries();
    return {Kind::Dict, {of_all(entries, &Dict::Entry::first), of_all(entries, &Dict::Entry::second)}};
  }
  Type tuple(Kind::Tuple);
  for (const Value& item : value.items()) tuple.items.push_back(inferred_type(item));
  return tuple;
}

std::optional<Value> convert(const Value& value, const Type& type, Misfit& misfit) {
  if ((type.kind == Kind::Scalar || type.name == "complex") && is_complex_number(value)) return value;
  switch (type.kind) {
    case Kind::Bool:
    case Kind::Int:
    case Kind::Float: return conform_number(value, type.kind);
    case Kind::List:
    case Kind::Sequence:
    case Kind::Tuple: return conform_sequence(value, type, misfit);
    case Kind::Dict: return conform_dict(value, type, misfit);
    case Kind::Union: return conform_union(value, type, misfit);
    case Kind::Any:
      if (Misfit ignored = nullptr; value.is_sequence() || value.is_dict()) {
        return conform(value, inferred_type(value), ignored).value_or(value);
      }
      break;
    case Kind::Device:
      if (value.is_str()) return value.as_device();
      break;
    case Kind::Class:
      // The name may be an interface's.
      if (value.object_as<Instance>()) return value;
      break;
    default: break;
  }
  return type.contains(value) ? std::optional(value) : std::nullopt;
}

std::optional<Value> conform(const Value& value, const Type& type, Misfit& misfit) {
  std::optional<Value> converted = convert(value, type, misfit);
  if (!converted && !misfit) misfit = &value;
  if (converted && (type.kind == Kind::List || type.kind == Kind::Dict)) declare_type(*converted, type);
  return converted;
}

void conform_argument(const Function& function, const Parameter& parameter, Value& value) {
  if (parameter.kind == Parameter::Kind::Rest || parameter.kind == Parameter::Kind::Keywords) return;
  Misfit misfit = nullptr;
  if (std::optional<Value> converted = conform(value, parameter.type, misfit)) {
    value = std::move(*converted);
    return;
  }
  std::string found = format("'{}'", type_name(value));
  if (misfit != &value) {
    found += format(" that holds a '{}'", type_name(*misfit));
  } else if (value.is_sequence()) {
    found += format(" of length {}", value.items().size());
  }
  fail("{}() expected a value of type '{}' for argument '{}', but got one of type {}", function.name,
       to_annotation(parameter.type), parameter.name, found);
}

}  // namespace

Value conform_attribute(const Outline::Member& member, const Value& value) {
  Misfit misfit = nullptr;
  if (std::optional<Value> converted = conform(value, member.declared, misfit)) return std::move(*converted);
  fail_as(kTypeError, "the attribute '{}' is of type '{}', which a '{}' does not fit", member.name,
          to_annotation(member.declared), type_name(*misfit));
}

bool can_conform(const Value& value, const Type& type) {
  Misfit misfit = nullptr;
  return conform(value, type, misfit).has_value();
}

void conform_arguments(Callable& method, Arguments arguments) {
  auto* bound = dynamic_cast<BoundMethod*>(&method);
  Callable& unbound = bound ? *bound->method : method;
  // Our own programs take whatever Python's would.
  const Value receiver = bound ? bound->receiver : arguments.values.empty() ? Value() : arguments.values[0];
  if (const auto* module = receiver.object_as<Instance>(); module && !module->own_class().source) return;
  auto* hooked = dynamic_cast<HookedForward*>(&unbound);
  const Function* function = (hooked ? *hooked->forward : unbound).definition();
  if (!function || function->parameters.empty()) return;
  const auto parameters = std::span(function->parameters).subspan(bound ? 1 : 0);
  const size_t positional = arguments.positional_count();
  for (size_t i = 0; i < std::min(positional, parameters.size()); ++i) {
    conform_argument(*function, parameters[i], arguments.values[i]);
  }
  for (size_t i = 0; i < arguments.keywords.size(); ++i) {
    const auto parameter = std::ranges::find(parameters, arguments.keywords[i], &Parameter::name);
    if (parameter != parameters.end()) conform_argument(*function, *parameter, arguments.values[positional + i]);
  }
}

}  // namespace rl
