#pragma once

#include "export/translator/constant_folder.h"
#include "export/translator/context_managers.h"
#include "export/translator/intrinsics.h"
#include "export/translator/special_forms.h"
#include "export/translator/type_tests.h"

namespace rl::translation {

// Translates a call of an operator, in the first of these ways that applies:
//
//   1. The translator handles it itself     isinstance(x, Tensor)     True
//   2. An argument is split, then step 1    x + 1, for an Optional x  an `if`
//   3. It is run now                        len([x, y])               2
//   4. The prelude spells it                a // b, for ints          a check for zero, then torch.floordiv
//   5. It is TorchScript's own              x.relu()                  torch.relu(x)
class Dispatcher {
 public:
  // The parts that each handle a group of operators.
  struct Handlers {
    Intrinsics& intrinsics;
    SpecialForms& special_forms;
    TypeTests& type_tests;
    ContextManagers& context_managers;
    ConstantFolder& folder;
    CallWriter& writer;
  };

  Dispatcher(Context& context, Branches& branches, StandIns& stand_ins, const Handlers& handlers)
      : context_(context), branches_(branches), stand_ins_(stand_ins), handlers_(handlers) {}

  Value apply(const Operator& op, Arguments arguments);
  Value apply(std::string_view op, Values arguments);
  // A bool, or a residual that is one.
  Value truth_of(const Value& value);

 private:
  std::optional<Value> apply_for_prelude(const Operator& op, Arguments arguments);
  std::optional<Value> apply_without_out(const Operator& op, Arguments arguments);
  void convert_arrays(const Operator& op, std::span<Value> values);
  std::optional<Value> apply_own(const Operator& op, Arguments arguments);
  std::optional<Value> apply_to_each_option(const Operator& op, Arguments arguments);
  std::optional<Value> apply_under_autocast(const Operator& op, Arguments arguments);
  Value spelling_in_prelude(const Operator& op, std::span<const Value> values);
  Value write(const Operator& op, Arguments arguments);

  Context& context_;
  Branches& branches_;
  StandIns& stand_ins_;
  Handlers handlers_;
};

}  // namespace rl::translation
