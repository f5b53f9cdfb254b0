#pragma once

#include <unordered_map>

#include "python.h"

namespace rl {

class Border;

// What a tensor has in Python besides its data: its class, the attributes that it has been given, and those of
// PyTorch's that are none of our operators. It also finds those of a typed number.
class TensorAttributes {
 public:
  explicit TensorAttributes(Border& border) : border_(border) {}

  std::optional<Value> find(const Value& tensor, Symbol name);
  bool set(const Value& tensor, Symbol name, const Value& value);
  void clear() { shown_.clear(); }

 private:
  nb::handle object_of(const Value& tensor) const;

  Border& border_;
  // Computed tensors that have gone out early, to take an attribute.
  std::unordered_map<const RefCounted*, std::pair<Value, nb::object>> shown_;
};

}  // namespace rl
