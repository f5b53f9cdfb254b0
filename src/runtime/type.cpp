#include "runtime/type.h"

#include "runtime/containers.h"
#include "runtime/host.h"

namespace rl {
namespace {

using Kind = Type::Kind;

constexpr int kMostTupleParts = 64;

// For the kinds that have no parts.
constexpr struct {
  Kind type;
  Value::Kind value;
  const char* name;
} kSimpleTypes[] = {
    {Kind::None, Value::Kind::None, "NoneType"},   {Kind::Bool, Value::Kind::Bool, "bool"},
    {Kind::Int, Value::Kind::Int, "int"},          {Kind::Float, Value::Kind::Float, "float"},
    {Kind::Str, Value::Kind::Str, "str"},          {Kind::DType, Value::Kind::DType, "ScalarType"},
    {Kind::Device, Value::Kind::Device, "Device"}, {Kind::Slice, Value::Kind::Slice, "slice"},
    {Kind::Range, Value::Kind::Range, "range"},    {Kind::Tensor, Value::Kind::Tensor, "Tensor"},
    {Kind::Set, Value::Kind::Set, "set"},
};

bool is_optional(const Type& type) {
  return type.kind == Kind::Union && type.items.size() == 2 && type.items[1].kind == Kind::None;
}

// Bounds the walk: nested tuples that share their items can expand to an exponentially large type.
bool has_few_parts(const Value& value, int& budget) {
  if (--budget < 0) return false;
  return !value.is_tuple() ||
         std::ranges::all_of(value.items(), [&](const Value& item) { return has_few_parts(item, budget); });
}

std::string spell(const Type& type, bool annotation) {
  std::vector<std::string> parts;
  for (const Type& item : type.items) parts.push_back(spell(item, annotation));
  if (is_optional(type)) return annotation ? format("Optional[{}]", parts[0]) : format("{}?", parts[0]);
  for (const auto& simple : kSimpleTypes) {
    if (simple.type == type.kind) return simple.name;
  }
  switch (type.kind) {
    case Kind::Scalar: return annotation ? "number" : "Scalar";
    case Kind::List: return annotation ? format("List[{}]", join(parts)) : format("{}[]", join(parts));
    case Kind::Sequence: return annotation ? format("Tuple[{}, ...]", join(parts)) : format("{}[]", join(parts));
    case Kind::Tuple:
      return annotation ? format("Tuple[{}]", parts.empty() ? "()" : join(parts)) : format("({})", join(parts));
    case Kind::Dict: return annotation ? format("Dict[{}]", join(parts)) : format("Dict({})", join(parts));
    case Kind::Union: return annotation ? format("Union[{}]", join(parts)) : format("Union({})", join(parts));
    case Kind::Class: return type.name;
    default: return "Any";
  }
}

}  // namespace

Type Type::of(const Value& value) {
  for (const auto& simple : kSimpleTypes) {
    if (simple.value == value.kind()) return simple.type;
  }
  if (value.is_list()) return {Kind::List, {Kind::Any}};
  if (value.is_dict()) return {Kind::Dict, {Kind::Any, Kind::Any}};
  if (value.is_object()) return {Kind::Class, {}, value.as_object().type_name()};
  if (int budget = kMostTupleParts; !value.is_tuple() || !has_few_parts(value, budget)) return Kind::Any;
  Type tuple(Kind::Tuple);
  for (const Value& item : value.items()) tuple.items.push_back(of(item));
  return tuple;
}

Type Type::join(const Type& a, const Type& b) {
  if (a == b) return a;
  if (a.kind == Kind::Any || b.kind == Kind::Any) return Kind::Any;
  if (is_optional(a) && (b.kind == Kind::None || b == a.items[0])) return a;
  if (a.kind == Kind::None || (is_optional(b) && !is_optional(a))) return join(b, a);
  return b.kind == Kind::None ? optional(a) : Kind::Any;
}

bool Type::is_immutable() const {
  if (kind == Kind::Tuple || kind == Kind::Union) return std::ranges::all_of(items, &Type::is_immutable);
  return (kind >= Kind::None && kind <= Kind::Device) || kind == Kind::Range;
}

bool Type::contains(const Value& value) const {
  const auto all_items = [&] {
    return std::ranges::all_of(value.items(), [&](const Value& item) { return items[0].contains(item); });
  };
  switch (kind) {
    case Kind::Any: return true;
    case Kind::Tensor: return value.is_tensor() || is_foreign_tensor(value);
    case Kind::Scalar: return value.is_number();
    case Kind::List: return value.is_list() && all_items();
    case Kind::Sequence: return value.is_sequence() && all_items();
    case Kind::Tuple:
      return value.is_tuple() && std::ranges::equal(items, value.items(), [](const Type& type, const Value& item) {
               return type.contains(item);
             });
    case Kind::Dict:
      return value.is_dict() && std::ranges::all_of(value.as_dict().entries(), [&](const Dict::Entry& entry) {
               return items[0].contains(entry.first) && items[1].contains(entry.second);
             });
    case Kind::Union: return std::ranges::any_of(items, [&](const Type& option) { return option.contains(value); });
    case Kind::Class: return (value.is_object() || value.is_tuple()) && type_name(value) == name;
    default:
      return std::ranges::any_of(
          kSimpleTypes, [&](const auto& simple) { return simple.type == kind && simple.value == value.kind(); });
  }
}

std::string to_text(const Type& type) { return spell(type, false); }

std::string to_annotation(const Type& type) { return spell(type, true); }

}  // namespace rl
