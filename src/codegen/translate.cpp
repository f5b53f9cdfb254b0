// Translates a Nest to LLVM IR, one statement at a time. For example, a For becomes a guarded do-while loop with a phi
// for its index, a Variable becomes an alloca that mem2reg later promotes, and a masked Load becomes llvm.masked.load.

#include "codegen/translate.h"

#include <llvm/Config/llvm-config.h>

#include <cstring>

#include "base/buffer.h"
#include "codegen/dot_instructions.h"
#include "codegen/gpu_instructions.h"

namespace rl {
namespace {

using Op = Nest::Op;

// Memory holds a bool as a byte.
DType stored_as(DType dtype) { return dtype == DType::Bool ? DType::UInt8 : dtype; }

class Translator : Instructions {
 public:
  Translator(const Nest& nest, LLVMModuleRef module, const Machine& machine)
      : Instructions(module, machine),
        nest_(nest),
        machine_(machine),
        masks_stores_(machine.has_feature("avx512f")),
        is_gpu_(machine.triple.starts_with("nvptx")),
        pointer_(LLVMPointerTypeInContext(context, is_gpu_ ? GpuInstructions::kGlobalMemory : 0)),
        gpu_(*this, nest.block_size) {}

  void run(const std::string& name) {
    LLVMTypeRef parameters[] = {pointer_, word(), word()};
    function_ = is_gpu_ ? gpu_.add_kernel(name, count_arguments())
                        : LLVMAddFunction(module, name.c_str(),
                                          LLVMFunctionType(LLVMVoidTypeInContext(context), parameters, 3, false));
    const unsigned nounwind = LLVMGetEnumAttributeKindForName("nounwind", std::strlen("nounwind"));
    LLVMAddAttributeAtIndex(function_, LLVMAttributeFunctionIndex, LLVMCreateEnumAttribute(context, nounwind, 0));
    entry_ = new_block();
    LLVMBasicBlockRef start = new_block();
    LLVMPositionBuilderAtEnd(builder, start);
    for (const Nest::Statement& statement : nest_.statements) values_.push_back(translate(statement));
    LLVMBuildRetVoid(builder);
    LLVMPositionBuilderAtEnd(builder, entry_);
    LLVMBuildBr(builder, start);
  }

 private:
  struct OpenBlock {
    const Nest::Statement* statement;
    LLVMBasicBlockRef body;
    LLVMBasicBlockRef after;
    LLVMValueRef index;
  };

  int count_arguments() const {
    int64_t count = 0;
    for (const Nest::Statement& statement : nest_.statements) {
      if (statement.op == Op::Argument) count = std::max(count, statement.value + 1);
    }
    return static_cast<int>(count);
  }

  LLVMTypeRef word() const { return type(DType::Int64, 1); }
  LLVMBasicBlockRef new_block() const { return LLVMAppendBasicBlockInContext(context, function_, ""); }
  LLVMValueRef operand(const Nest::Statement& statement, int index) const {
    return statement.operands[index] < 0 ? nullptr : values_[statement.operands[index]];
  }
  LLVMValueRef as_pointer(LLVMValueRef address) const { return LLVMBuildIntToPtr(builder, address, pointer_, ""); }

  LLVMValueRef allocate(LLVMTypeRef what, bool as_number = false) const {
    LLVMBasicBlockRef here = LLVMGetInsertBlock(builder);
    LLVMPositionBuilderAtEnd(builder, entry_);
    LLVMValueRef slot = LLVMBuildAlloca(builder, what, "");
    LLVMSetAlignment(slot, Buffer::kAlignment);
    if (as_number) slot = LLVMBuildPtrToInt(builder, slot, word(), "");
    LLVMPositionBuilderAtEnd(builder, here);
    return slot;
  }

  LLVMValueRef sequence(DType dtype, int lanes, int64_t first) const {
    std::vector<LLVMValueRef> elements(lanes);
    for (int lane = 0; lane < lanes; ++lane) elements[lane] = constant(first + lane, dtype);
    return LLVMConstVector(elements.data(), lanes);
  }

  LLVMValueRef shuffle(LLVMValueRef vector, LLVMValueRef order) const {
    return LLVMBuildShuffleVector(builder, vector, LLVMGetPoison(LLVMTypeOf(vector)), order, "");
  }

  LLVMValueRef translate(const Nest::Statement& statement) {
    const auto& [op, dtype, lanes, operands, value, prim] = statement;
    LLVMValueRef a = operand(statement, 0);
    LLVMValueRef b = operand(statement, 1);
    switch (op) {
      case Op::Argument: {
        if (is_gpu_) return gpu_.low_bits(LLVMGetParam(function_, value), dtype);
        LLVMValueRef index = constant(value, DType::Int64);
        LLVMValueRef place = LLVMBuildGEP2(builder, word(), LLVMGetParam(function_, 0), &index, 1, "");
        return apply(Prim::Cast, stored_as(dtype), dtype, 1,
                     LLVMBuildLoad2(builder, type(stored_as(dtype), 1), place, ""), nullptr, nullptr);
      }
      case Op::TaskBegin: return LLVMGetParam(function_, 1);
      case Op::TaskEnd: return LLVMGetParam(function_, 2);
      case Op::Constant: return constant_bits(value, dtype, lanes);
      case Op::Apply:
        return apply(prim, nest_.statements[operands[b ? 1 : 0]].dtype, dtype, lanes, a, b, operand(statement, 2));
      case Op::Splat:
        return shuffle(
            LLVMBuildInsertElement(builder, LLVMGetPoison(type(dtype, lanes)), a, constant(0, DType::Int32), ""),
            constant(0, DType::Int32, lanes));
      case Op::LaneIndex: return sequence(dtype, lanes, 0);
      case Op::Part: return shuffle(a, sequence(DType::Int32, lanes, value));
      case Op::Zip:
      case Op::Alternate:
      case Op::Reverse:
      case Op::Spread: {
        std::vector<LLVMValueRef> picks(lanes);
        for (int lane = 0; lane < lanes; ++lane) picks[lane] = constant(statement.picked_lane(lane), DType::Int32);
        return LLVMBuildShuffleVector(builder, a, b ? b : a, LLVMConstVector(picks.data(), lanes), "");
      }
      case Op::Dot: return add_dots(*this, machine_, static_cast<DType>(value), a, b, operand(statement, 2));
      case Op::Lane: return LLVMBuildExtractElement(builder, a, constant(value, DType::Int32), "");
      case Op::SetLane: return LLVMBuildInsertElement(builder, a, b, constant(value, DType::Int32), "");
      case Op::Load:
      case Op::Store: return access(statement);
      case Op::Prefetch: {
        // A read of data, and how long it should stay in the caches.
        const auto flag = [&](int number) { return constant(number, DType::Int32); };
        return intrinsic("llvm.prefetch", {pointer_},
                         {as_pointer(a), flag(0), flag(value == Nest::kReadOnce ? 0 : 2), flag(1)});
      }
      case Op::Scratch: return allocate(LLVMArrayType2(type(DType::UInt8, 1), value), /*as_number=*/true);
      case Op::Variable: return allocate(type(dtype, lanes));
      case Op::Get: return LLVMBuildLoad2(builder, type(dtype, lanes), a, "");
      case Op::Set: return LLVMBuildStore(builder, b, a);
      case Op::Call: {
        LLVMTypeRef parameters[] = {word(), word(), word()};
        LLVMValueRef arguments[] = {b, operand(statement, 2), operand(statement, 3)};
        return LLVMBuildCall2(builder, LLVMFunctionType(LLVMVoidTypeInContext(context), parameters, 3, false),
                              as_pointer(a), arguments, 3, "");
      }
      case Op::Label: return LLVMBasicBlockAsValue(new_block());
      case Op::Land: LLVMBuildUnreachable(builder); return go_on_in(LLVMValueAsBasicBlock(a));
      case Op::Jump: {
        LLVMBasicBlockRef next = new_block();
        b ? LLVMBuildCondBr(builder, b, LLVMValueAsBasicBlock(a), next)
          : LLVMBuildBr(builder, LLVMValueAsBasicBlock(a));
        return go_on_in(next);
      }
      case Op::Overflows: {
        const char* name = prim == Prim::Add   ? "llvm.sadd.with.overflow"
                           : prim == Prim::Sub ? "llvm.ssub.with.overflow"
                                               : "llvm.smul.with.overflow";
        return LLVMBuildExtractValue(builder, intrinsic(name, {LLVMTypeOf(a)}, {a, b}), 1, "");
      }
      case Op::For:
      case Op::If: return open(statement);
      case Op::End: return close();
      default: return gpu_.translate(statement, a, b, operand(statement, 2), operand(statement, 3));
    }
  }

  // Stores a partial vector without a masked store. The mask selects the first `count` lanes, and never all, so each
  // set bit of `count` is one plain store: 5 lanes of 8 are stored as 4 + 1. Unwanted pieces go to `waste_`, to avoid
  // branches.
  LLVMValueRef store_in_pieces(LLVMValueRef data, LLVMValueRef place, LLVMValueRef mask, DType dtype, int lanes) {
    if (!waste_) waste_ = allocate(LLVMArrayType2(word(), Buffer::kAlignment));
    LLVMTypeRef bits = LLVMIntTypeInContext(context, lanes);
    LLVMValueRef count = LLVMBuildZExt(
        builder, intrinsic("llvm.ctpop", {bits}, {LLVMBuildBitCast(builder, mask, bits, "")}), word(), "");
    LLVMValueRef store = nullptr;
    for (int width = lanes / 2; width > 0; width /= 2) {
      const auto half = [&](int first) {
        std::vector<LLVMValueRef> picks;
        for (int lane = 0; lane < width; ++lane) picks.push_back(constant(first + lane, DType::Int32));
        return LLVMBuildShuffleVector(builder, data, data, LLVMConstVector(picks.data(), width), "");
      };
      LLVMValueRef step = LLVMBuildAnd(builder, count, constant(width, DType::Int64), "");
      LLVMValueRef is_wanted = LLVMBuildIsNotNull(builder, step, "");
      store = LLVMBuildStore(builder, half(0), LLVMBuildSelect(builder, is_wanted, place, waste_, ""));
      LLVMSetAlignment(store, size_of(dtype));
      data = LLVMBuildSelect(builder, is_wanted, half(width), half(0), "");
      place = LLVMBuildGEP2(builder, type(dtype, 1), place, &step, 1, "");
    }
    return store;
  }

  LLVMValueRef access(const Nest::Statement& statement) {
    const DType dtype = statement.dtype;
    const int lanes = statement.lanes;
    const bool loading = statement.op == Op::Load;
    const bool scattered = nest_.statements[statement.operands[1]].lanes > 1;
    LLVMTypeRef data_type = type(stored_as(dtype), lanes);
    LLVMValueRef offset = operand(statement, 1);
    LLVMValueRef place =
        LLVMBuildGEP2(builder, type(stored_as(dtype), 1), as_pointer(operand(statement, 0)), &offset, 1, "");
    LLVMValueRef mask = operand(statement, 2);
    LLVMValueRef data =
        loading ? nullptr : apply(Prim::Cast, dtype, stored_as(dtype), lanes, operand(statement, 3), nullptr, nullptr);
    if (mask && !loading && !scattered && !masks_stores_) {
      return store_in_pieces(data, place, mask, stored_as(dtype), lanes);
    }
    LLVMValueRef result = nullptr;
    if (mask || scattered) {
      const char* name = loading ? (scattered ? "llvm.masked.gather" : "llvm.masked.load")
                                 : (scattered ? "llvm.masked.scatter" : "llvm.masked.store");
      if (!mask) mask = constant(true, DType::Bool, lanes);
      LLVMValueRef zeros = LLVMConstNull(data_type);
#if LLVM_VERSION_MAJOR >= 22
      result = intrinsic(name, {data_type, LLVMTypeOf(place)},
                         {loading ? place : data, loading ? mask : place, loading ? zeros : mask});
#else
      LLVMValueRef alignment = constant(size_of(dtype), DType::Int32);
      result = loading ? intrinsic(name, {data_type, LLVMTypeOf(place)}, {place, alignment, mask, zeros})
                       : intrinsic(name, {data_type, LLVMTypeOf(place)}, {data, place, alignment, mask});
#endif
    } else {
      result = loading ? LLVMBuildLoad2(builder, data_type, place, "") : LLVMBuildStore(builder, data, place);
      LLVMSetAlignment(result, size_of(dtype) * (is_gpu_ ? lanes : 1));
    }
    return loading ? apply(Prim::Cast, stored_as(dtype), dtype, lanes, result, nullptr, nullptr) : result;
  }

  // Opens an If or a For. A loop is emitted rotated: one test before entry, then a test at the end of each iteration.
  LLVMValueRef open(const Nest::Statement& statement) {
    OpenBlock block{&statement, new_block(), new_block(), nullptr};
    LLVMBasicBlockRef before = LLVMGetInsertBlock(builder);
    LLVMValueRef first = operand(statement, 0);
    const bool loops = statement.op == Op::For;
    LLVMBuildCondBr(builder, loops ? LLVMBuildICmp(builder, LLVMIntSLT, first, operand(statement, 1), "") : first,
                    block.body, block.after);
    LLVMPositionBuilderAtEnd(builder, block.body);
    if (loops) {
      block.index = LLVMBuildPhi(builder, LLVMTypeOf(first), "");
      LLVMAddIncoming(block.index, &first, &before, 1);
    }
    open_.push_back(block);
    return block.index;
  }

  LLVMValueRef close() {
    const OpenBlock block = open_.back();
    open_.pop_back();
    LLVMBasicBlockRef last = LLVMGetInsertBlock(builder);
    if (block.index) {
      LLVMValueRef next = LLVMBuildNSWAdd(builder, block.index, operand(*block.statement, 2), "");
      LLVMAddIncoming(block.index, &next, &last, 1);
      LLVMBuildCondBr(builder, LLVMBuildICmp(builder, LLVMIntSLT, next, operand(*block.statement, 1), ""), block.body,
                      block.after);
    } else {
      LLVMBuildBr(builder, block.after);
    }
    return go_on_in(block.after);
  }

  LLVMValueRef go_on_in(LLVMBasicBlockRef block) const {
    LLVMMoveBasicBlockAfter(block, LLVMGetInsertBlock(builder));
    LLVMPositionBuilderAtEnd(builder, block);
    return nullptr;
  }

  const Nest& nest_;
  const Machine& machine_;
  bool masks_stores_;  // AVX2 has a masked store too, but on AMD's processors it takes dozens of cycles
  bool is_gpu_;
  LLVMTypeRef pointer_;
  GpuInstructions gpu_;
  LLVMValueRef function_ = nullptr;
  LLVMBasicBlockRef entry_ = nullptr;  // holds the stack slots
  LLVMValueRef waste_ = nullptr;       // stack space for the pieces that store_in_pieces() discards
  std::vector<LLVMValueRef> values_;
  std::vector<OpenBlock> open_;
};

}  // namespace

void translate(const Nest& nest, const std::string& name, LLVMModuleRef module, const Machine& machine) {
  Translator(nest, module, machine).run(name);
}

}  // namespace rl
