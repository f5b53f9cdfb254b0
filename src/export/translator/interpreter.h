#pragma once

#include "export/translator/loops.h"

namespace rl::translation {

// Walks the IR of a function with the translator's values in its registers, and hands each instruction to the part
// that translates it. Where the VM would follow one path, this may follow several, so a block gives a list of exits.
class Interpreter {
 public:
  Interpreter(Context& context, Lifter& lifter, Joins& joins, Branches& branches, StandIns& stand_ins,
              ContextManagers& context_managers, Dispatcher& dispatcher, Loops& loops)
      : context_(context),
        lifter_(lifter),
        joins_(joins),
        branches_(branches),
        stand_ins_(stand_ins),
        context_managers_(context_managers),
        dispatcher_(dispatcher),
        loops_(loops) {}

  // Inlines the function, and gives its result. `parameters` ends with the cells that it captures.
  Value run(const Function& function, Values parameters);

 private:
  struct Frame {
    Values registers;
    CallFrame call_frame;
  };

  void set_site(Frame& frame, const Site* site);
  Exits run_block(Frame& frame, const Block& block, Values parameters = {});
  Exits run_control_flow(Frame& frame, const Instruction& instruction, Values inputs);
  void execute(Frame& frame, const Instruction& instruction, Values inputs);
  Value evaluate(const Instruction& instruction, Values inputs);
  Value call_method(const Instruction& instruction, Values inputs);
  Value to_list(const Value& tensor, const Type& stated);
  Value unpack(const Instruction& instruction, const Value& iterable);
  [[noreturn]] void raise(const Value& exception);

  Context& context_;
  Lifter& lifter_;
  Joins& joins_;
  Branches& branches_;
  StandIns& stand_ins_;
  ContextManagers& context_managers_;
  Dispatcher& dispatcher_;
  Loops& loops_;
  int depth_ = 0;
};

}  // namespace rl::translation
