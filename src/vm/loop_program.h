#pragma once

#include "ir/function.h"
#include "nest/nest.h"

namespace rl {

// A loop over plain numbers, translated to a Nest for the types that its variables had at the time. In
//
//   for i in range(n): total += i * i
//
// `total` is a carried input. The code has no side effects, so it needs no error handling: at anything that it cannot
// do, such as an overflow of `total`, it stops, and the interpreter repeats that iteration from its start.
//
// The kernel's one argument is the address of an array of int64: the Words below, and then one for each input.
struct LoopProgram {
  enum Word : uint8_t {
    kLibrary,   // the address of library_math
    kPoll,      // the address of a function that is called periodically, for cancellation
    kOperator,  // the address of a function (context, index into `calls`, address of the operands and result)
    kContext,   // the first argument of both functions
    kMustStop,  // either function may set it
    kHasEnded,  // set if the loop has run to its end
    kPosition,  // for a `for`: the position in the range of the next iteration
    kRangeStart,
    kRangeStep,
    kRangeSize,
    kFirstInput,
  };
  // A value that the loop reads. The loop-carried values come first, and are also written back.
  struct Input {
    Value::Kind kind;
    Var var = -1;
    const Instruction* global = nullptr;
    Value callee = {};                     // if it was inlined
    const Function* definition = nullptr;  // the callee's IR when it was inlined
  };
  // A call back into the runtime, for an operator that has no inline code.
  struct Call {
    const Operator* op;
    std::vector<Value::Kind> operands;
    Value::Kind result;
  };

  Nest nest;
  std::vector<Input> inputs;
  std::vector<Call> calls;
};

// The value's kind, except that a member of an enum counts as an object and not as a number.
inline Value::Kind plain_kind(const Value& value) { return value.member() ? Value::Kind::Object : value.kind(); }

// Reads a global, or gives Unbound if that raises. The interpreter will raise the error if it reaches the read.
Value peek_at_global(const Instruction& read);

// The nest is empty if the code could never finish an iteration. The inputs then record the types for which that holds.
LoopProgram translate_loop(const Function& function, const Instruction& loop, std::span<const Value> registers,
                           std::span<const Value> carried);

}  // namespace rl
