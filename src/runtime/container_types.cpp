#include "runtime/container_types.h"

#include <atomic>
#include <mutex>

#include "runtime/containers.h"
#include "runtime/protocol.h"

namespace rl {
namespace {

using Kind = Type::Kind;

// Threads that call one module may each give a type to the same attribute.
std::atomic_ref<const Type*> slot_of(const Value& container) {
  return std::atomic_ref(container.is_list() ? container.as_list().script_type : container.as_dict().script_type);
}

// TorchScript's unions have no order, and its source knows a named tuple by its name alone.
Type canonical(Type type) {
  if (type.kind == Kind::Tuple && !type.name.empty()) return {Kind::Class, {}, type.name};
  for (Type& item : type.items) item = canonical(std::move(item));
  if (type.kind == Kind::Union) std::ranges::sort(type.items, {}, [](const Type& item) { return to_annotation(item); });
  return type;
}

const Type* interned(const Type& type) {
  static auto& types = *new std::unordered_map<std::string, Type>;
  static std::mutex mutex;
  Type plain = canonical(type);
  std::string name = to_annotation(plain);
  const std::lock_guard lock(mutex);
  return &types.try_emplace(std::move(name), std::move(plain)).first->second;
}

}  // namespace

const Type* script_type_in(const Value& value) {
  return value.is_list() || value.is_dict() ? slot_of(value).load() : nullptr;
}

void declare_type(const Value& value, const Type& type) {
  if ((!value.is_sequence() && !value.is_dict()) || script_type_in(value)) return;
  const RecursionGuard guard;
  if (type.kind == Kind::Union) {
    const auto fits = [&](const Type& option) { return has_script_type(value, option); };
    if (std::ranges::count_if(type.items, fits) == 1) declare_type(value, *std::ranges::find_if(type.items, fits));
  } else if (type.kind == Kind::List && value.is_list()) {
    slot_of(value) = interned(type);
    if (type.items[0].is_immutable()) return;
    for (const Value& item : value.items()) declare_type(item, type.items[0]);
  } else if (type.kind == Kind::Dict && value.is_dict()) {
    slot_of(value) = interned(type);
    if (type.items[1].is_immutable()) return;
    for (const auto& [key, item] : value.as_dict().entries()) declare_type(item, type.items[1]);
  } else if (type.kind == Kind::Tuple && value.is_tuple() && value.items().size() == type.items.size()) {
    for (size_t i = 0; i < type.items.size(); ++i) declare_type(value.items()[i], type.items[i]);
  }
}

Type carried_type(const Value& value) {
  if (const Type* declared = script_type_in(value)) return *declared;
  if (value.kind() == Value::Kind::DType) return Kind::Int;
  if (Type(Kind::Tensor).contains(value)) return Kind::Tensor;
  if (value.is_tuple() && value.as_tuple().type) return {Kind::Class, {}, type_name(value)};
  Type type = Type::of(value);
  if (type.kind != Kind::Tuple) return type;
  for (size_t i = 0; i < type.items.size(); ++i) type.items[i] = carried_type(value.items()[i]);
  return type;
}

bool has_script_type(const Value& value, const Type& type) {
  if (type.kind == Kind::Union) {
    return std::ranges::any_of(type.items, [&](const Type& option) { return has_script_type(value, option); });
  }
  if (type.kind == Kind::Tuple && value.is_tuple()) {
    return std::ranges::equal(value.items(), type.items, has_script_type);
  }
  const Type* declared = type.kind == Kind::List || type.kind == Kind::Dict ? script_type_in(value) : nullptr;
  return declared ? *declared == canonical(type) : type.contains(value);
}

}  // namespace rl
