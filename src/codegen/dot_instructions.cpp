#include "codegen/dot_instructions.h"

#include <cstring>
#include <vector>

#include "base/text.h"

namespace rl {
namespace {

// Versions of LLVM differ in the types that they give the operands of these intrinsics, but not in their bits.
LLVMValueRef call(const Instructions& emit, const std::string& name, std::vector<LLVMValueRef> arguments) {
  LLVMValueRef function =
      LLVMGetIntrinsicDeclaration(emit.module, LLVMLookupIntrinsicID(name.data(), name.size()), nullptr, 0);
  for (unsigned i = 0; i < arguments.size(); ++i) {
    arguments[i] = LLVMBuildBitCast(emit.builder, arguments[i], LLVMTypeOf(LLVMGetParam(function, i)), "");
  }
  return LLVMBuildCall2(emit.builder, LLVMGlobalGetValueType(function), function, arguments.data(), arguments.size(),
                        "");
}

DType right_of(DType left, LLVMValueRef elements) {
  return is_floating(left) || LLVMGetIntTypeWidth(LLVMGetElementType(LLVMTypeOf(elements))) > 8 ? left : DType::Int8;
}

LLVMValueRef spelled_out(const Instructions& emit, DType left, LLVMValueRef sums, LLVMValueRef words,
                         LLVMValueRef elements) {
  const auto lanes = static_cast<int>(LLVMGetVectorSize(LLVMTypeOf(sums)));
  const auto span = static_cast<int>(4 / size_of(left));
  const DType dtype = is_floating(left) ? DType::Float32 : DType::Int32;
  LLVMValueRef numbers = LLVMBuildBitCast(emit.builder, words, emit.type(left, span * lanes), "");
  for (int first = 0; first < span; ++first) {
    std::vector<LLVMValueRef> picks(lanes);
    for (int lane = 0; lane < lanes; ++lane) picks[lane] = emit.constant(lane * span + first, DType::Int32);
    const auto widened = [&](LLVMValueRef all, DType from) {
      LLVMValueRef some = LLVMBuildShuffleVector(emit.builder, all, all, LLVMConstVector(picks.data(), lanes), "");
      return emit.apply(Prim::Cast, from, dtype, lanes, some, nullptr, nullptr);
    };
    LLVMValueRef products = emit.apply(Prim::Mul, dtype, dtype, lanes, widened(numbers, left),
                                       widened(elements, right_of(left, elements)), nullptr);
    sums = emit.apply(Prim::Add, dtype, dtype, lanes, sums, products, nullptr);
  }
  return sums;
}

}  // namespace

LLVMValueRef add_dots(const Instructions& emit, const Machine& machine, DType left, LLVMValueRef sums,
                      LLVMValueRef words, LLVMValueRef elements) {
  const auto lanes = static_cast<int>(LLVMGetVectorSize(LLVMTypeOf(sums)));
  const int bits = 32 * lanes;
  const auto has = [&](const char* feature) { return machine.has_feature(feature); };
  const bool has_any_width = has("avx512vl") && bits <= 512;
  if (left == DType::UInt8 && ((has("avx512vnni") && has_any_width) || (has("avxvnni") && bits <= 256))) {
    return call(emit, format("llvm.x86.avx512.vpdpbusd.{}", bits), {sums, words, elements});
  }
  if (left == DType::BFloat16 && has("avx512bf16") && has_any_width) {
    return call(emit, format("llvm.x86.avx512bf16.dpbf16ps.{}", bits), {sums, words, elements});
  }
  if (left == DType::Int8 && has("dotprod") && bits == 128) {
    LLVMTypeRef bytes = LLVMTypeOf(elements);
    return emit.intrinsic("llvm.aarch64.neon.sdot", {LLVMTypeOf(sums), bytes},
                          {sums, LLVMBuildBitCast(emit.builder, words, bytes, ""), elements});
  }
  // The instruction that multiplies bytes here saturates, so they are taken as 16-bit numbers.
  if (left == DType::Int16 && has(bits == 128 ? "sse2" : bits == 256 ? "avx2" : "avx512bw")) {
    const char* name = bits == 128   ? "llvm.x86.sse2.pmadd.wd"
                       : bits == 256 ? "llvm.x86.avx2.pmadd.wd"
                                     : "llvm.x86.avx512.pmaddw.d.512";
    LLVMValueRef wide = emit.apply(Prim::Cast, right_of(left, elements), left, 2 * lanes, elements, nullptr, nullptr);
    return LLVMBuildAdd(emit.builder, sums, call(emit, name, {words, wide}), "");
  }
  return spelled_out(emit, left, sums, words, elements);
}

}  // namespace rl
