#pragma once

#include "ir/function.h"
#include "nest/nest.h"

namespace rl {

// A loop over plain numbers as a nest, for the types that its variables had when it was made.
//
// It has no effects, and so needs no way to fail: at anything that it cannot do it stops, and the interpreter takes
// that round from its start. Its one argument is the address of these words, and of one more for each input.
struct LoopProgram {
  enum Word : uint8_t {
    kLibrary,   // the address of library_math
    kPoll,      // of a function that is called now and then
    kOperator,  // of one that takes the context, the index of a call, and the address of its operands and result
    kContext,   // the first argument of both
    kMustStop,  // either may set it
    kHasEnded,  // set if the loop has run to its end
    kPosition,  // in the range of a `for`, of the round to take next
    kRangeStart,
    kRangeStep,
    kRangeSize,
    kFirstInput,
  };
  // What the loop reads. Those that it carries come first, and it writes them too.
  struct Input {
    Value::Kind kind;
    Var var = -1;
    const Instruction* global = nullptr;
    Value callee = {};                     // if it was inlined
    const Function* definition = nullptr;  // that the callee had then
  };
  // Of an operator that has no code of its own.
  struct Call {
    const Operator* op;
    std::vector<Value::Kind> operands;
    Value::Kind result;
  };

  Nest nest;
  std::vector<Input> inputs;
  std::vector<Call> calls;
};

// A member of an enum is more than its number.
inline Value::Kind plain_kind(const Value& value) { return value.member() ? Value::Kind::Object : value.kind(); }

// Unbound if reading it raises. That is for the interpreter to find, should it come to that branch.
Value peek_at_global(const Instruction& read);

// The nest is empty if it could never finish a round. The inputs then say for which types that is so.
LoopProgram translate_loop(const Function& function, const Instruction& loop, std::span<const Value> registers,
                           std::span<const Value> carried);

}  // namespace rl
