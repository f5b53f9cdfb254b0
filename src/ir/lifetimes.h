#pragma once

#include "ir/function.h"
#include "runtime/finalizer.h"

// The interpreter releases a value at its last use, and Python when its variable ends. Only a generator can tell the
// difference, since dropping one runs its `finally` blocks:
//
//   rows = read(log)
//   next(rows)          # the last use
//   log.append("done")  # Python has not closed it yet
//
// So an instruction says which variable its result is assigned to. While any generator exists, a value that may hold
// one is kept from its last use until that variable is assigned again, or the function returns.
namespace rl {

// Whether the instruction can record which variable its result is assigned to. Variables are numbered within their
// function, parameters first. The number is stored in `constant`, so that field must not be in other use.
inline bool can_name_variable(const Instruction& instruction) {
  return instruction.op != Op::Constant && instruction.op != Op::GetGlobal && instruction.op != Op::Unpack &&
         instruction.outputs.size() == 1;
}

// The number of the variable that the result is assigned to, or -1.
inline int variable_of(const Instruction& instruction) {
  return can_name_variable(instruction) && instruction.constant.is_int()
             ? static_cast<int>(instruction.constant.as_int())
             : -1;
}

}  // namespace rl
