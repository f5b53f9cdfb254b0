#pragma once

#include <unordered_map>

#include "python.h"

namespace rl {

class Border;

// The attributes of a tensor that only Python has: its class, those that the user has set on it, and those of PyTorch's
// that are not Rushlight operators. It also finds the attributes of a typed number.
class TensorAttributes {
 public:
  explicit TensorAttributes(Border& border) : border_(border) {}

  std::optional<Value> find(const Value& tensor, Symbol name);
  bool set(const Value& tensor, Symbol name, const Value& value);
  void clear() { shown_.clear(); }

 private:
  nb::handle object_of(const Value& tensor) const;

  Border& border_;
  // Computed tensors that were sent to Python early, so that an attribute could be set on them.
  std::unordered_map<const RefCounted*, std::pair<Value, nb::object>> shown_;
};

}  // namespace rl
