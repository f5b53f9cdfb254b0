#pragma once

#include "runtime/container_types.h"
#include "runtime/object.h"

namespace rl {

// A type such as List[int], as isinstance takes it in TorchScript.
class TypeTest : public Object {
 public:
  explicit TypeTest(Type tested) : tested(std::move(tested)) {}

  std::string type_name() const override { return "type"; }
  std::string repr() const override { return to_annotation(tested); }
  std::optional<bool> has_instance(const Value& value) override { return has_script_type(value, tested); }

  Type tested;
};

}  // namespace rl
