#include "base/os/instruction_set.h"
#include "nest/library_math.h"

// A primitive, its name in SLEEF, and the accuracy that is part of that name.
#define RL_VECTOR_FUNCTIONS(X) \
  X(Pow, pow, u10)             \
  X(Rem, fmod, )               \
  X(Log10, log10, u10)         \
  X(Asinh, asinh, u10)         \
  X(Acosh, acosh, u10)         \
  X(Atanh, atanh, u10)

// For floats and for doubles, in the order of InstructionSet.
#ifdef __x86_64__
#define RL_VARIANTS(X, name, accuracy) \
  X(Sleef_##name##f4_##accuracy##sse2) \
  X(Sleef_##name##d2_##accuracy##sse2) \
  X(Sleef_##name##f8_##accuracy##avx2) \
  X(Sleef_##name##d4_##accuracy##avx2) X(Sleef_##name##f16_##accuracy##avx512f) X(Sleef_##name##d8_##accuracy##avx512f)
#else
#define RL_VARIANTS(X, name, accuracy) X(Sleef_##name##f4_##accuracy##advsimd) X(Sleef_##name##d2_##accuracy##advsimd)
#endif

// SLEEF's header declares a variant only in a file that is compiled for its instructions. These serve for the
// addresses.
#define RL_DECLARE(symbol) extern "C" void symbol();
#define RL_DECLARE_VARIANTS(prim, name, accuracy) RL_VARIANTS(RL_DECLARE, name, accuracy)
RL_VECTOR_FUNCTIONS(RL_DECLARE_VARIANTS)

namespace rl {

VectorFunction vector_function(Prim prim, DType dtype) {
  const int variant = 2 * static_cast<int>(instruction_set()) + (dtype == DType::Float64 ? 1 : 0);
  switch (prim) {
#define RL_LIST(symbol) symbol,
#define RL_CASE(prim, name, accuracy)                                                     \
  case Prim::prim: {                                                                      \
    static constexpr VectorFunction kVariants[] = {RL_VARIANTS(RL_LIST, name, accuracy)}; \
    return kVariants[variant];                                                            \
  }
    RL_VECTOR_FUNCTIONS(RL_CASE)
    default: return nullptr;
  }
}

}  // namespace rl
