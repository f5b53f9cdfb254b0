#pragma once

#include "export/translator/interpreter.h"
#include "vm/inspection.h"

namespace rl::translation {

// Translates a call of a function or a class. A function is inlined, and a class makes a local object. The only call
// that stays one in the saved code is that of a submodule's forward: `_0 = (self.layer).forward(x)`.
class Calls {
 public:
  Calls(Context& context, Lifter& lifter, Branches& branches, StandIns& stand_ins, LocalObjects& locals,
        Dispatcher& dispatcher, Interpreter& interpreter)
      : context_(context),
        lifter_(lifter),
        branches_(branches),
        stand_ins_(stand_ins),
        locals_(locals),
        dispatcher_(dispatcher),
        interpreter_(interpreter) {}

  Value translate(FunctionStandIn& callee, Arguments arguments);

 private:
  Value inline_call(const FunctionStandIn& callee, const Function& function, Arguments arguments);
  std::optional<Value> call_submodule(const Value& callee, Arguments arguments);
  Value call_without_source(FunctionStandIn& callee, Arguments arguments);
  Value inspect(Inspection& inspection, Arguments arguments);
  std::optional<Value> construct(FunctionStandIn& type, Arguments arguments);
  Value make_error(const std::string& kind, std::span<const Value> arguments);

  Context& context_;
  Lifter& lifter_;
  Branches& branches_;
  StandIns& stand_ins_;
  LocalObjects& locals_;
  Dispatcher& dispatcher_;
  Interpreter& interpreter_;
};

}  // namespace rl::translation
