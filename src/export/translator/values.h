#pragma once

#include "export/symbolic.h"

// Small questions about the translator's values.
namespace rl::translation {

using Kind = Type::Kind;
using Values = std::vector<Value>;

inline bool is_unbound(const Value& value) { return value.kind() == Value::Kind::Unbound; }
inline bool is_container(const Value& value) { return value.is_list() || value.is_dict() || value.is_set(); }
inline bool has_tensor_type(const Value& value) { return script_type_of(value).kind == Kind::Tensor; }
inline bool is_plain_number(Kind kind) { return kind >= Kind::Bool && kind <= Kind::Float; }

// The saved code holds None in a variable that has no value.
inline Value bound_or_none(const Value& value) { return is_unbound(value) ? Value() : value; }

// Whether both are tuples of one length and class, so that they can be handled item by item.
inline bool are_matching_tuples(const Value& a, const Value& b) {
  return a.is_tuple() && b.is_tuple() && a.items().size() == b.items().size() &&
         a.as_tuple().type.get() == b.as_tuple().type.get();
}

}  // namespace rl::translation
