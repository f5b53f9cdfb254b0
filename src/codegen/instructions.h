#pragma once

#include <llvm-c/Core.h>

#include <initializer_list>

#include "base/scalar.h"
#include "graph/primitive.h"

namespace rl {

struct Machine;

// Emits LLVM instructions for the primitives. In registers a bool is an i1, and a 16-bit float is an i16 of its bits.
class Instructions {
 public:
  Instructions(LLVMModuleRef module, const Machine& machine);
  Instructions(const Instructions&) = delete;
  Instructions& operator=(const Instructions&) = delete;
  ~Instructions() { LLVMDisposeBuilder(builder); }

  LLVMTypeRef type(DType dtype, int lanes) const;
  LLVMValueRef constant_bits(int64_t bits, DType dtype, int lanes) const;
  LLVMValueRef constant(Scalar value, DType dtype, int lanes = 1) const {
    return constant_bits(value.to_bits(dtype), dtype, lanes);
  }
  LLVMValueRef intrinsic(const char* name, std::initializer_list<LLVMTypeRef> types,
                         std::initializer_list<LLVMValueRef> arguments) const;
  // `from` is the dtype of the last operand.
  LLVMValueRef apply(Prim prim, DType from, DType to, int lanes, LLVMValueRef a, LLVMValueRef b, LLVMValueRef c) const;

  LLVMModuleRef module;
  LLVMContextRef context;
  LLVMBuilderRef builder;

 private:
  LLVMValueRef select(LLVMValueRef condition, LLVMValueRef a, LLVMValueRef b) const {
    return LLVMBuildSelect(builder, condition, a, b, "");
  }
  LLVMValueRef on_reals(Prim prim, LLVMValueRef a, LLVMValueRef b, LLVMValueRef c) const;
  LLVMValueRef on_integers(Prim prim, DType dtype, int lanes, LLVMValueRef a, LLVMValueRef b) const;
  LLVMValueRef cast(LLVMValueRef value, DType from, DType to, int lanes) const;
  LLVMValueRef from_half(LLVMValueRef value, DType from, int lanes) const;
  LLVMValueRef to_half(LLVMValueRef value, DType to, int lanes) const;
  // Convert float16 with integer instructions, for processors without F16C. LLVM would call a runtime library there,
  // which the process may lack.
  LLVMValueRef widen_by_bits(LLVMValueRef half, int lanes) const;
  LLVMValueRef narrow_by_bits(LLVMValueRef single, int lanes) const;

  bool converts_halves_;
  bool has_avx_;
};

}  // namespace rl
