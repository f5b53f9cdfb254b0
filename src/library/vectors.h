// A library's loop is written once, over vectors of any width, and compiled for each set of instructions:
//
//   struct Double {
//     template <int kBytes>
//     [[gnu::always_inline]] static void run(float* data) { ... VectorOf<float, kBytes>::Type ... }
//   };
//   with_vectors<Double>(data);
#pragma once

#include "base/os/instruction_set.h"

namespace rl {

// It may lie anywhere in an array of its elements.
template <class Real, int kBytes>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attributes from an alias in a template
  typedef Real Type __attribute__((vector_size(kBytes), aligned(sizeof(Real)), may_alias));
};

#ifdef __x86_64__
template <class Loop, class... Arguments>
[[gnu::target("avx512f")]] auto with_avx512(Arguments... arguments) {
  return Loop::template run<64>(arguments...);
}

template <class Loop, class... Arguments>
[[gnu::target("avx2,fma")]] auto with_avx2(Arguments... arguments) {
  return Loop::template run<32>(arguments...);
}
#endif

template <class Loop, class... Arguments>
auto with_vectors(Arguments... arguments) {
#ifdef __x86_64__
  if (instruction_set() == InstructionSet::Avx512) return with_avx512<Loop>(arguments...);
  if (instruction_set() == InstructionSet::Avx2) return with_avx2<Loop>(arguments...);
#endif
  return Loop::template run<16>(arguments...);
}

}  // namespace rl
