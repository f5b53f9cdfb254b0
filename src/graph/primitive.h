#pragma once

#include <cstdint>
#include <string_view>

namespace rl {

enum class PrimKind : uint8_t {
  Leaf,
  Elementwise,  // operands have the result's shape
  Comparison,   // elementwise, and gives bools
  RealMath,     // elementwise, on float32 and float64 only
  Reduction,    // over the operand's trailing axes
  Structural,
};

// Every primitive, once. graph.h says what a node of each holds.
// Arithmetic takes operands of one dtype, and never a 16-bit float. Integers wrap. Integer Div and Rem truncate,
// and give 0 for a zero divisor. Max and Min propagate NaN.
#define RL_PRIMITIVES(X)    \
  X(Input, Leaf)            \
  X(Scalar, Leaf)           \
  X(Literal, Leaf)          \
  X(Iota, Leaf)             \
  X(Copy, Elementwise)      \
  X(Cast, Elementwise)      \
  X(Bitcast, Elementwise)   \
  X(Neg, Elementwise)       \
  X(Abs, Elementwise)       \
  X(Not, Elementwise)       \
  X(Add, Elementwise)       \
  X(Sub, Elementwise)       \
  X(Mul, Elementwise)       \
  X(Div, Elementwise)       \
  X(Rem, Elementwise)       \
  X(Pow, Elementwise)       \
  X(Max, Elementwise)       \
  X(Min, Elementwise)       \
  X(And, Elementwise)       \
  X(Or, Elementwise)        \
  X(Xor, Elementwise)       \
  X(Shl, Elementwise)       \
  X(Shr, Elementwise)       \
  X(Select, Elementwise)    \
  X(Eq, Comparison)         \
  X(Ne, Comparison)         \
  X(Lt, Comparison)         \
  X(Le, Comparison)         \
  X(Fma, RealMath)          \
  X(Floor, RealMath)        \
  X(Ceil, RealMath)         \
  X(Trunc, RealMath)        \
  X(Round, RealMath)        \
  X(Sqrt, RealMath)         \
  X(Exp, RealMath)          \
  X(Expm1, RealMath)        \
  X(Log, RealMath)          \
  X(Log1p, RealMath)        \
  X(Log2, RealMath)         \
  X(Log10, RealMath)        \
  X(Tanh, RealMath)         \
  X(Sigmoid, RealMath)      \
  X(Erf, RealMath)          \
  X(Erfc, RealMath)         \
  X(Sin, RealMath)          \
  X(Cos, RealMath)          \
  X(Tan, RealMath)          \
  X(Asin, RealMath)         \
  X(Acos, RealMath)         \
  X(Atan, RealMath)         \
  X(Atan2, RealMath)        \
  X(Sinh, RealMath)         \
  X(Cosh, RealMath)         \
  X(Asinh, RealMath)        \
  X(Acosh, RealMath)        \
  X(Atanh, RealMath)        \
  X(Lgamma, RealMath)       \
  X(ReduceSum, Reduction)   \
  X(ReduceProd, Reduction)  \
  X(ReduceMax, Reduction)   \
  X(ReduceMin, Reduction)   \
  X(View, Structural)       \
  X(Update, Structural)     \
  X(Pad, Structural)        \
  X(Concat, Structural)     \
  X(Gather, Structural)     \
  X(Scatter, Structural)    \
  X(Scan, Structural)       \
  X(ArgSort, Structural)    \
  X(Routine, Structural)    \
  X(Attention, Structural)  \
  X(MatMul, Structural)     \
  X(Conv, Structural)       \
  X(VendorCall, Structural) \
  X(Contract, Structural)   \
  X(Winograd, Structural)

enum class Prim : uint8_t {
#define RL_ENUMERATOR(name, kind) name,
  RL_PRIMITIVES(RL_ENUMERATOR)
#undef RL_ENUMERATOR
};

inline constexpr PrimKind kPrimKinds[] = {
#define RL_KIND(name, kind) PrimKind::kind,
    RL_PRIMITIVES(RL_KIND)
#undef RL_KIND
};

constexpr PrimKind kind_of(Prim prim) { return kPrimKinds[static_cast<int>(prim)]; }
constexpr bool is_reduction(Prim prim) { return kind_of(prim) == PrimKind::Reduction; }
constexpr bool is_elementwise(Prim prim) {
  return kind_of(prim) >= PrimKind::Elementwise && kind_of(prim) <= PrimKind::RealMath;
}

// Whether it gives its first operand with some elements changed, and so can work in that operand's memory.
constexpr bool is_update(Prim prim) { return prim == Prim::Update || prim == Prim::Scatter; }

// The binary primitive that a reduction folds with.
constexpr Prim combiner_of(Prim reduction) {
  switch (reduction) {
    case Prim::ReduceSum: return Prim::Add;
    case Prim::ReduceProd: return Prim::Mul;
    case Prim::ReduceMax: return Prim::Max;
    default: return Prim::Min;
  }
}

std::string_view to_text(Prim prim);

}  // namespace rl
