#pragma once

#include "codegen/compiler.h"
#include "codegen/instructions.h"

namespace rl {

// Nest::Op::Dot, by the machine's own instruction where it has one. `left` is the dtype of the numbers in `words`.
LLVMValueRef add_dots(const Instructions& emit, const Machine& machine, DType left, LLVMValueRef sums,
                      LLVMValueRef words, LLVMValueRef elements);

}  // namespace rl
