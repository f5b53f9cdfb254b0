#pragma once

#include "export/translator/local_objects.h"
#include "export/translator/stand_ins.h"

namespace rl::translation {

// The operators that stand for features of the language, and so become no call in the saved code: raising, the cells
// of closures, checks for unbound variables, unpacked calls, fork and wait.
class SpecialForms {
 public:
  SpecialForms(Builder& builder, Branches& branches, StandIns& stand_ins, LocalObjects& locals)
      : builder_(builder), branches_(branches), stand_ins_(stand_ins), locals_(locals) {}

  // Nothing for any other operator, or if these arguments need no special treatment.
  std::optional<Value> apply(Symbol name, Arguments arguments);

 private:
  std::optional<Value> apply_to_object(Symbol name, ObjectStandIn& object, std::span<Value> values);
  void check_bound(const Value& value, const Value& variable_name);

  Builder& builder_;
  Branches& branches_;
  StandIns& stand_ins_;
  LocalObjects& locals_;
};

}  // namespace rl::translation
