#pragma once

#include <string>
#include <vector>

#include "runtime/value.h"

namespace rl {

// What is known about a value before it exists. Types are gradual: Any is always right.
struct Type {
  enum class Kind : uint8_t {
    Any,
    None,
    Bool,
    Int,
    Float,
    Scalar,  // a bool, an int or a float
    Str,
    DType,
    Device,
    Slice,
    Range,
    Tensor,
    List,      // of items[0]
    Sequence,  // of items[0]: a tuple of any length in Python, and a list in TorchScript
    Tuple,     // of items
    Dict,      // from items[0] to items[1]
    Set,
    Union,  // of items
    Class,  // called `name`
  };

  Type(Kind kind = Kind::Any, std::vector<Type> items = {}, std::string name = {})
      : kind(kind), items(std::move(items)), name(std::move(name)) {}

  static Type of(const Value& value);
  static Type optional(Type item) { return {Kind::Union, {std::move(item), Kind::None}}; }
  // A type that holds both.
  static Type join(const Type& a, const Type& b);

  bool operator==(const Type&) const = default;
  bool is_immutable() const;
  // Whether the value is of this type, with no conversion.
  bool contains(const Value& value) const;

  Kind kind;
  std::vector<Type> items;
  std::string name;
  std::vector<Symbol> fields;  // of a Tuple that is a named one
};

// As TorchScript's graphs spell it: int[], Tensor?
std::string to_text(const Type& type);
// As an annotation spells it: List[int], Optional[Tensor]
std::string to_annotation(const Type& type);

}  // namespace rl
