#pragma once

#include <functional>

#include "export/translator/stand_ins.h"

namespace rl::translation {

// The operators that ask what a value is: isinstance, type, `is`, hasattr and getattr.
//
// Static types answer most of them at translation time. For a union a test is written, and its result records how each
// outcome narrows the value. So with `x: Optional[int]`, x is an int inside `if x is not None:`.
class TypeTests {
 public:
  TypeTests(Context& context, StandIns& stand_ins) : context_(context), stand_ins_(stand_ins) {}

  // Nothing for any other operator, or if these arguments need no special treatment.
  std::optional<Value> apply(const Operator& op, std::span<Value> values);

 private:
  Value test_type(const Value& value, const std::function<bool(const Type&)>& holds);
  Value negate(const Residual& test);
  std::optional<Value> test_identity(bool wanted, std::span<Value> values);
  Value test_instance(const Value& value, const Value& type);
  Value attribute_of_residual(bool only_asks, std::span<Value> values);

  Context& context_;
  StandIns& stand_ins_;
};

}  // namespace rl::translation
