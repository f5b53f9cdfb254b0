#include "codegen/gpu_instructions.h"

#include <llvm/Config/llvm-config.h>

#include <cstring>

#include "base/error.h"

namespace rl {
namespace {

using Op = Nest::Op;

constexpr unsigned kSharedMemory = 3;

}  // namespace

LLVMValueRef GpuInstructions::add_kernel(const std::string& name, int argument_count) const {
  LLVMContextRef context = base_.context;
  std::vector<LLVMTypeRef> parameters(argument_count, base_.type(DType::Int64, 1));
  LLVMValueRef function =
      LLVMAddFunction(base_.module, name.c_str(),
                      LLVMFunctionType(LLVMVoidTypeInContext(context), parameters.data(), argument_count, false));
  // Knowing the size of a block, the assembler takes no more registers than that many threads can have.
#if LLVM_VERSION_MAJOR >= 21
  LLVMSetFunctionCallConv(function, LLVMPTXKernelCallConv);
  LLVMAddTargetDependentFunctionAttr(function, "nvvm.maxntid", std::to_string(block_size_).c_str());
#else
  for (const auto& [key, number] : {std::pair("kernel", 1), std::pair("maxntidx", block_size_)}) {
    LLVMMetadataRef parts[] = {LLVMValueAsMetadata(function), LLVMMDStringInContext2(context, key, std::strlen(key)),
                               LLVMValueAsMetadata(base_.constant(number, DType::Int32))};
    LLVMAddNamedMetadataOperand(base_.module, "nvvm.annotations",
                                LLVMMetadataAsValue(context, LLVMMDNodeInContext2(context, parts, 3)));
  }
#endif
  return function;
}

LLVMValueRef GpuInstructions::low_bits(LLVMValueRef word, DType dtype) const {
  LLVMTypeRef integer = LLVMIntTypeInContext(base_.context, dtype == DType::Bool ? 1 : 8 * size_of(dtype));
  return LLVMBuildBitCast(base_.builder, LLVMBuildTruncOrBitCast(base_.builder, word, integer, ""),
                          base_.type(dtype, 1), "");
}

LLVMValueRef GpuInstructions::global_place(DType dtype, LLVMValueRef address, LLVMValueRef offset) const {
  LLVMValueRef start =
      LLVMBuildIntToPtr(base_.builder, address, LLVMPointerTypeInContext(base_.context, kGlobalMemory), "");
  return LLVMBuildGEP2(base_.builder, base_.type(dtype, 1), start, &offset, 1, "");
}

LLVMValueRef GpuInstructions::shared_place(DType dtype, LLVMValueRef index) {
  if (!shared_) {
    LLVMTypeRef words = LLVMArrayType2(base_.type(DType::Int64, 1), block_size_);
    shared_ = LLVMAddGlobalInAddressSpace(base_.module, words, "shared", kSharedMemory);
    LLVMSetLinkage(shared_, LLVMInternalLinkage);
    LLVMSetInitializer(shared_, LLVMGetUndef(words));
    LLVMSetAlignment(shared_, sizeof(int64_t));
  }
  return LLVMBuildGEP2(base_.builder, base_.type(dtype, 1), shared_, &index, 1, "");
}

LLVMValueRef GpuInstructions::translate(const Nest::Statement& statement, LLVMValueRef a, LLVMValueRef b,
                                        LLVMValueRef c, LLVMValueRef d) {
  LLVMBuilderRef builder = base_.builder;
  const DType dtype = statement.dtype;
  const auto number = [&](int value) { return base_.constant(value, DType::Int32); };
  switch (statement.op) {
    case Op::ThreadIndex: return base_.intrinsic("llvm.nvvm.read.ptx.sreg.tid.x", {}, {});
    case Op::BlockIndex: return base_.intrinsic("llvm.nvvm.read.ptx.sreg.ctaid.x", {}, {});
#if LLVM_VERSION_MAJOR >= 21
    case Op::Barrier: return base_.intrinsic("llvm.nvvm.barrier.cta.sync.aligned.all", {}, {number(0)});
#else
    case Op::Barrier: return base_.intrinsic("llvm.nvvm.barrier0", {}, {});
#endif
    // All lanes take part, and the last of them is 31.
    case Op::Shuffle: return base_.intrinsic("llvm.nvvm.shfl.sync.idx.i32", {}, {number(-1), a, b, number(31)});
    case Op::LoadShared: return LLVMBuildLoad2(builder, base_.type(dtype, 1), shared_place(dtype, a), "");
    case Op::StoreShared: return LLVMBuildStore(builder, b, shared_place(dtype, a));
    case Op::RacingStore: {
      LLVMValueRef store = LLVMBuildStore(builder, c, global_place(dtype, a, b));
      LLVMSetVolatile(store, true);
      return store;
    }
    case Op::AtomicAdd:
      return LLVMBuildAtomicRMW(builder, is_floating(dtype) ? LLVMAtomicRMWBinOpFAdd : LLVMAtomicRMWBinOpAdd,
                                global_place(dtype, a, b), c, LLVMAtomicOrderingMonotonic, false);
    default: {
      ensure(statement.op == Op::CompareExchange, "every statement can be translated");
      LLVMValueRef pair = LLVMBuildAtomicCmpXchg(builder, global_place(dtype, a, b), c, d, LLVMAtomicOrderingMonotonic,
                                                 LLVMAtomicOrderingMonotonic, false);
      return LLVMBuildExtractValue(builder, pair, 0, "");
    }
  }
}

}  // namespace rl
