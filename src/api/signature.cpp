// The parameters of a method and their types, as the public interface shows them.

#include <algorithm>

#include "api/access.h"
#include "archive/arguments.h"
#include "ir/function.h"

namespace rushlight {
namespace {

using detail::Access;
using Kind = Type::Kind;
using OwnKind = rl::Type::Kind;

constexpr int kAnyCount = -1;

struct KindEntry {
  Kind shown;
  OwnKind own;
  int item_count = kAnyCount;
};

constexpr KindEntry kKinds[] = {
    {Kind::Any, OwnKind::Any},       {Kind::None, OwnKind::None},
    {Kind::Bool, OwnKind::Bool},     {Kind::Int, OwnKind::Int},
    {Kind::Float, OwnKind::Float},   {Kind::Number, OwnKind::Scalar},
    {Kind::String, OwnKind::Str},    {Kind::DType, OwnKind::DType},
    {Kind::Device, OwnKind::Device}, {Kind::Slice, OwnKind::Slice},
    {Kind::Range, OwnKind::Range},   {Kind::Tensor, OwnKind::Tensor},
    {Kind::List, OwnKind::List, 1},  {Kind::Sequence, OwnKind::Sequence, 1},
    {Kind::Tuple, OwnKind::Tuple},   {Kind::Dict, OwnKind::Dict, 2},
    {Kind::Set, OwnKind::Set},       {Kind::Union, OwnKind::Union},
    {Kind::Class, OwnKind::Class},
};

Type shown_type(const rl::Type& own) {
  const KindEntry* entry = std::ranges::find(kKinds, own.kind, &KindEntry::own);
  rl::ensure(entry != std::end(kKinds), "each kind of type has a public one");
  Type type{.kind = entry->shown, .name = own.name};
  for (const rl::Type& item : own.items) type.items.push_back(shown_type(item));
  for (const rl::Symbol& field : own.fields) type.fields.push_back(field.text());
  return type;
}

rl::Type own_type(const Type& shown) {
  const KindEntry* entry = std::ranges::find(kKinds, shown.kind, &KindEntry::shown);
  if (entry == std::end(kKinds) || (entry->item_count != kAnyCount && entry->item_count != std::ssize(shown.items))) {
    rl::fail_as(rl::kValueError, "the kind of a type is unknown, or does not go with {} items", shown.items.size());
  }
  rl::Type type(entry->own, {}, shown.name);
  for (const Type& item : shown.items) type.items.push_back(own_type(item));
  for (const std::string& field : shown.fields) type.fields.emplace_back(field);
  return type;
}

MethodParameter::Kind shown_kind(rl::Parameter::Kind kind) {
  switch (kind) {
    case rl::Parameter::Kind::PositionalOnly: return MethodParameter::Kind::PositionalOnly;
    case rl::Parameter::Kind::Rest: return MethodParameter::Kind::VarPositional;
    case rl::Parameter::Kind::KeywordOnly: return MethodParameter::Kind::KeywordOnly;
    case rl::Parameter::Kind::Keywords: return MethodParameter::Kind::VarKeyword;
    default: return MethodParameter::Kind::PositionalOrKeyword;
  }
}

std::vector<MethodParameter> parameters_of(rl::Callable& method) {
  const rl::Function* function = method.definition();
  if (!function || function->parameters.empty()) {
    return {{"args", MethodParameter::Kind::VarPositional}, {"kwargs", MethodParameter::Kind::VarKeyword}};
  }
  std::vector<MethodParameter> parameters;
  std::span<const rl::Value> defaults = method.default_values();
  for (const rl::Parameter& own : std::span(function->parameters).subspan(1)) {
    parameters.push_back({own.name.text(), shown_kind(own.kind), shown_type(own.type)});
    if (!own.has_default || defaults.empty()) continue;
    parameters.back().default_value = Access::wrap<Value>(defaults[0]);
    defaults = defaults.subspan(1);
  }
  return parameters;
}

}  // namespace

bool Type::accepts(const Value& value) const {
  return detail::run_on_engine([&] { return rl::can_conform(Access::unwrap(value), own_type(*this)); }).as_bool();
}

std::string to_string(const Type& type) {
  return detail::guarded([&] { return to_annotation(own_type(type)); });
}

std::vector<MethodParameter> Module::signature(const std::string& method) const {
  std::vector<MethodParameter> parameters;
  detail::run_on_engine([&] {
    parameters = parameters_of(*detail::method_of(*this, method));
    return rl::Value();
  });
  return parameters;
}

}  // namespace rushlight
