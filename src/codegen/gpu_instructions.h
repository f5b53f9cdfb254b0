#pragma once

#include "codegen/instructions.h"
#include "nest/nest.h"

namespace rl {

// Emits what only a GPU's nests have, for LLVM's NVPTX target.
class GpuInstructions {
 public:
  static constexpr unsigned kGlobalMemory = 1;

  GpuInstructions(const Instructions& base, int block_size) : base_(base), block_size_(block_size) {}

  LLVMValueRef add_kernel(const std::string& name, int argument_count) const;
  // The value whose bits an int64 argument has at its low end.
  LLVMValueRef low_bits(LLVMValueRef word, DType dtype) const;
  LLVMValueRef translate(const Nest::Statement& statement, LLVMValueRef a, LLVMValueRef b, LLVMValueRef c,
                         LLVMValueRef d);

 private:
  LLVMValueRef global_place(DType dtype, LLVMValueRef address, LLVMValueRef offset) const;
  LLVMValueRef shared_place(DType dtype, LLVMValueRef index);

  const Instructions& base_;
  int block_size_;
  LLVMValueRef shared_ = nullptr;
};

}  // namespace rl
