#include "codegen/instructions.h"

#include <cstring>

#include "base/error.h"
#include "codegen/compiler.h"

namespace rl {
namespace {

LLVMTypeRef in_lanes(LLVMTypeRef element, int lanes) { return lanes == 1 ? element : LLVMVectorType(element, lanes); }

bool is_signed(DType dtype) { return dtype != DType::UInt8 && dtype != DType::Bool; }

}  // namespace

Instructions::Instructions(LLVMModuleRef module, const Machine& machine)
    : module(module),
      context(LLVMGetModuleContext(module)),
      builder(LLVMCreateBuilderInContext(context)),
      converts_halves_(machine.features.find("-f16c") == std::string::npos),
      has_avx_(machine.has_feature("avx")) {}

LLVMTypeRef Instructions::type(DType dtype, int lanes) const {
  if (dtype == DType::Float32) return in_lanes(LLVMFloatTypeInContext(context), lanes);
  if (dtype == DType::Float64) return in_lanes(LLVMDoubleTypeInContext(context), lanes);
  return in_lanes(LLVMIntTypeInContext(context, dtype == DType::Bool ? 1 : 8 * size_of(dtype)), lanes);
}

LLVMValueRef Instructions::constant_bits(int64_t bits, DType dtype, int lanes) const {
  LLVMTypeRef integer = LLVMIntTypeInContext(context, dtype == DType::Bool ? 1 : 8 * size_of(dtype));
  std::vector<LLVMValueRef> elements(lanes, LLVMConstBitCast(LLVMConstInt(integer, bits, false), type(dtype, 1)));
  return lanes == 1 ? elements[0] : LLVMConstVector(elements.data(), lanes);
}

LLVMValueRef Instructions::intrinsic(const char* name, std::initializer_list<LLVMTypeRef> types,
                                     std::initializer_list<LLVMValueRef> arguments) const {
  std::vector<LLVMTypeRef> overload(types);
  LLVMValueRef function = LLVMGetIntrinsicDeclaration(module, LLVMLookupIntrinsicID(name, std::strlen(name)),
                                                      overload.data(), overload.size());
  std::vector<LLVMValueRef> values(arguments);
  return LLVMBuildCall2(builder, LLVMGlobalGetValueType(function), function, values.data(), values.size(), "");
}

LLVMValueRef Instructions::apply(Prim prim, DType from, DType to, int lanes, LLVMValueRef a, LLVMValueRef b,
                                 LLVMValueRef c) const {
  if (prim == Prim::Select) return select(a, b, c);
  if (prim == Prim::Cast) return cast(a, from, to, lanes);
  if (prim == Prim::Bitcast) return LLVMBuildBitCast(builder, a, type(to, lanes), "");
  return is_floating(from) ? on_reals(prim, a, b, c) : on_integers(prim, from, lanes, a, b);
}

LLVMValueRef Instructions::on_reals(Prim prim, LLVMValueRef a, LLVMValueRef b, LLVMValueRef c) const {
  const auto compare = [&](LLVMRealPredicate predicate, LLVMValueRef x, LLVMValueRef y) {
    return LLVMBuildFCmp(builder, predicate, x, y, "");
  };
  const auto unary = [&](const char* name) { return intrinsic(name, {LLVMTypeOf(a)}, {a}); };
  switch (prim) {
    case Prim::Neg: return LLVMBuildFNeg(builder, a, "");
    case Prim::Add: return LLVMBuildFAdd(builder, a, b, "");
    case Prim::Sub: return LLVMBuildFSub(builder, a, b, "");
    case Prim::Mul: return LLVMBuildFMul(builder, a, b, "");
    case Prim::Div: return LLVMBuildFDiv(builder, a, b, "");
    case Prim::Max: return select(compare(LLVMRealUNO, b, b), b, select(compare(LLVMRealOLT, a, b), b, a));
    case Prim::Min: return select(compare(LLVMRealUNO, b, b), b, select(compare(LLVMRealOLT, b, a), b, a));
    case Prim::Eq: return compare(LLVMRealOEQ, a, b);
    case Prim::Ne: return compare(LLVMRealUNE, a, b);
    case Prim::Lt: return compare(LLVMRealOLT, a, b);
    case Prim::Le: return compare(LLVMRealOLE, a, b);
    case Prim::Fma: return intrinsic("llvm.fmuladd", {LLVMTypeOf(a)}, {a, b, c});
    case Prim::Abs: return unary("llvm.fabs");
    case Prim::Floor: return unary("llvm.floor");
    case Prim::Ceil: return unary("llvm.ceil");
    case Prim::Trunc: return unary("llvm.trunc");
    case Prim::Round: return unary("llvm.nearbyint");
    case Prim::Sqrt: return unary("llvm.sqrt");
    default: fail_as(kUnsupported, "no instruction for {} on floats", prim);
  }
}

LLVMValueRef Instructions::on_integers(Prim prim, DType dtype, int lanes, LLVMValueRef a, LLVMValueRef b) const {
  const bool sign = is_signed(dtype);
  const auto number = [&](int64_t value) { return constant(value, dtype, lanes); };
  const auto compare = [&](LLVMIntPredicate predicate, LLVMValueRef x, LLVMValueRef y) {
    return LLVMBuildICmp(builder, predicate, x, y, "");
  };
  const auto less = [&](LLVMValueRef x, LLVMValueRef y) { return compare(sign ? LLVMIntSLT : LLVMIntULT, x, y); };
  const auto binary = [&](LLVMOpcode opcode, LLVMValueRef right) {
    return LLVMBuildBinOp(builder, opcode, a, right, "");
  };
  const auto shift_fits = [&] { return compare(LLVMIntULT, b, number(8 * size_of(dtype))); };
  switch (prim) {
    case Prim::Neg: return LLVMBuildNeg(builder, a, "");
    case Prim::Abs: return select(less(a, number(0)), LLVMBuildNeg(builder, a, ""), a);
    case Prim::Not: return LLVMBuildNot(builder, a, "");
    case Prim::Add: return binary(LLVMAdd, b);
    case Prim::Sub: return binary(LLVMSub, b);
    case Prim::Mul: return binary(LLVMMul, b);
    case Prim::And: return binary(LLVMAnd, b);
    case Prim::Or: return binary(LLVMOr, b);
    case Prim::Xor: return binary(LLVMXor, b);
    case Prim::Max: return select(less(a, b), b, a);
    case Prim::Min: return select(less(b, a), b, a);
    case Prim::Eq: return compare(LLVMIntEQ, a, b);
    case Prim::Ne: return compare(LLVMIntNE, a, b);
    case Prim::Lt: return less(a, b);
    case Prim::Le: return compare(sign ? LLVMIntSLE : LLVMIntULE, a, b);
    case Prim::Shl: return select(shift_fits(), binary(LLVMShl, b), number(0));
    case Prim::Shr:
      if (sign) return binary(LLVMAShr, select(shift_fits(), b, number(8 * size_of(dtype) - 1)));
      return select(shift_fits(), binary(LLVMLShr, b), number(0));
    case Prim::Div:
    case Prim::Rem: {
      // The processor traps on a / 0 and on INT_MIN / -1. For a divisor of 0 or -1, the quotient we want is a * b.
      LLVMValueRef traps = sign ? compare(LLVMIntULT, LLVMBuildAdd(builder, b, number(1), ""), number(2))
                                : compare(LLVMIntEQ, b, number(0));
      LLVMValueRef divisor = select(traps, number(1), b);
      if (prim == Prim::Rem) return binary(sign ? LLVMSRem : LLVMURem, divisor);
      return select(traps, binary(LLVMMul, b), binary(sign ? LLVMSDiv : LLVMUDiv, divisor));
    }
    default: fail_as(kUnsupported, "no instruction for {} on integers", prim);
  }
}

LLVMValueRef Instructions::widen_by_bits(LLVMValueRef half, int lanes) const {
  LLVMTypeRef integer = type(DType::Int32, lanes);
  LLVMTypeRef real = type(DType::Float32, lanes);
  const auto with = [&](LLVMOpcode opcode, LLVMValueRef a, int64_t b) {
    return LLVMBuildBinOp(builder, opcode, a, constant(b, DType::Int32, lanes), "");
  };
  const auto is_below = [&](LLVMValueRef a, int64_t b) {
    return LLVMBuildICmp(builder, LLVMIntSLT, a, constant(b, DType::Int32, lanes), "");
  };
  LLVMValueRef bits = LLVMBuildZExt(builder, half, integer, "");
  LLVMValueRef magnitude = with(LLVMAnd, bits, 0x7FFF);
  LLVMValueRef moved = with(LLVMShl, magnitude, 13);
  // Rebias the exponent from 15 to 127. An exponent of all ones (infinity or NaN) stays all ones.
  LLVMValueRef normal =
      select(is_below(magnitude, 0x7C00), with(LLVMAdd, moved, 112 << 23), with(LLVMOr, moved, 0xFF << 23));
  LLVMValueRef subnormal = LLVMBuildFMul(builder, LLVMBuildSIToFP(builder, magnitude, real, ""),
                                         constant(0x1p-24, DType::Float32, lanes), "");
  LLVMValueRef result = select(is_below(magnitude, 0x400), LLVMBuildBitCast(builder, subnormal, integer, ""), normal);
  return LLVMBuildBitCast(builder, LLVMBuildOr(builder, result, with(LLVMShl, with(LLVMAnd, bits, 0x8000), 16), ""),
                          real, "");
}

LLVMValueRef Instructions::narrow_by_bits(LLVMValueRef single, int lanes) const {
  LLVMTypeRef integer = type(DType::Int32, lanes);
  const auto number = [&](int64_t bits) { return constant(bits, DType::Int32, lanes); };
  const auto with = [&](LLVMOpcode opcode, LLVMValueRef a, int64_t b) {
    return LLVMBuildBinOp(builder, opcode, a, number(b), "");
  };
  LLVMValueRef bits = LLVMBuildBitCast(builder, single, integer, "");
  LLVMValueRef magnitude = with(LLVMAnd, bits, 0x7FFFFFFF);
  const auto is_below = [&](int64_t limit) { return LLVMBuildICmp(builder, LLVMIntSLT, magnitude, number(limit), ""); };
  // Round to nearest, ties to even. A carry propagates into the exponent, and may give infinity.
  LLVMValueRef odd = with(LLVMAnd, with(LLVMLShr, magnitude, 13), 1);
  LLVMValueRef normal =
      with(LLVMLShr, LLVMBuildAdd(builder, with(LLVMAdd, magnitude, 0xFFF - (112 << 23)), odd, ""), 13);
  // The last place of 0.5f is 2^-24, the same as a subnormal float16's, so adding 0.5 does the rounding.
  LLVMValueRef shifted =
      LLVMBuildFAdd(builder, on_reals(Prim::Abs, single, nullptr, nullptr), constant(0.5, DType::Float32, lanes), "");
  LLVMValueRef subnormal = with(LLVMSub, LLVMBuildBitCast(builder, shifted, integer, ""), 126 << 23);
  LLVMValueRef special = select(is_below((0xFF << 23) + 1), number(0x7C00), number(0x7E00));
  LLVMValueRef result = select(is_below(113 << 23), subnormal, select(is_below(143 << 23), normal, special));
  return LLVMBuildTrunc(builder, LLVMBuildOr(builder, result, with(LLVMAnd, with(LLVMLShr, bits, 16), 0x8000), ""),
                        type(DType::Float16, lanes), "");
}

LLVMValueRef Instructions::from_half(LLVMValueRef value, DType from, int lanes) const {
  LLVMTypeRef single = type(DType::Float32, lanes);
  if (from == DType::Float16) {
    if (!converts_halves_) return widen_by_bits(value, lanes);
    return LLVMBuildFPExt(
        builder, LLVMBuildBitCast(builder, value, in_lanes(LLVMHalfTypeInContext(context), lanes), ""), single, "");
  }
  LLVMValueRef wide = LLVMBuildZExt(builder, value, type(DType::Int32, lanes), "");
  return LLVMBuildBitCast(builder, LLVMBuildShl(builder, wide, constant(16, DType::Int32, lanes), ""), single, "");
}

LLVMValueRef Instructions::to_half(LLVMValueRef value, DType to, int lanes) const {
  LLVMTypeRef bits_type = type(to, lanes);
  if (to == DType::Float16) {
    if (!converts_halves_) return narrow_by_bits(value, lanes);
    return LLVMBuildBitCast(
        builder, LLVMBuildFPTrunc(builder, value, in_lanes(LLVMHalfTypeInContext(context), lanes), ""), bits_type, "");
  }
  // Rounds to the nearest, and ties to even.
  const auto number = [&](int64_t bits) { return constant(bits, DType::Int32, lanes); };
  LLVMValueRef bits = LLVMBuildBitCast(builder, value, type(DType::Int32, lanes), "");
  LLVMValueRef odd = LLVMBuildAnd(builder, LLVMBuildLShr(builder, bits, number(16), ""), number(1), "");
  LLVMValueRef biased = LLVMBuildAdd(builder, LLVMBuildAdd(builder, bits, number(0x7FFF), ""), odd, "");
  LLVMValueRef upper = LLVMBuildLShr(builder, biased, number(16), "");
  return LLVMBuildTrunc(builder, select(LLVMBuildFCmp(builder, LLVMRealUNO, value, value, ""), number(0x7FC0), upper),
                        bits_type, "");
}

LLVMValueRef Instructions::cast(LLVMValueRef value, DType from, DType to, int lanes) const {
  if (from == to) return value;
  if (is_half(from)) return cast(from_half(value, from, lanes), DType::Float32, to, lanes);
  if (is_half(to)) return to_half(cast(value, from, DType::Float32, lanes), to, lanes);
  if (to == DType::Bool) return apply(Prim::Ne, from, to, lanes, value, constant(0, from, lanes), nullptr);
  LLVMTypeRef result = type(to, lanes);
  if (!is_floating(from)) {
    if (!is_floating(to)) return LLVMBuildIntCast2(builder, value, result, is_signed(from), "");
    return LLVMBuildCast(builder, is_signed(from) ? LLVMSIToFP : LLVMUIToFP, value, result, "");
  }
  if (is_floating(to)) return LLVMBuildFPCast(builder, value, result, "");
  // As Scalar::truncate does. A float32 that is too large for an int32 has no bit in its low byte.
  const DType wide = to == DType::Int64 || (to == DType::UInt8 && from == DType::Float64) ? DType::Int64 : DType::Int32;
  // The instruction of x86 gives the least int32 for what does not fit, by itself.
  if (from == DType::Float32 && wide == DType::Int32 && lanes == 8 && has_avx_) {
    return cast(intrinsic("llvm.x86.avx.cvtt.ps2dq.256", {}, {value}), wide, to, lanes);
  }
  const double limit = wide == DType::Int64 ? 0x1p63 : 0x1p31;
  LLVMValueRef fits =
      on_reals(Prim::Lt, on_reals(Prim::Abs, value, nullptr, nullptr), constant(limit, from, lanes), nullptr);
  LLVMValueRef whole =
      LLVMBuildFPToSI(builder, select(fits, value, constant(-limit, from, lanes)), type(wide, lanes), "");
  return cast(whole, wide, to, lanes);
}

}  // namespace rl
