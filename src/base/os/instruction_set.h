#pragma once

#include <cstdint>

namespace rl {

// The widest vectors that this processor has, for code that is compiled ahead of time in several variants.
enum class InstructionSet : uint8_t { Baseline, Avx2, Avx512 };

inline InstructionSet instruction_set() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return InstructionSet::Avx512;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return InstructionSet::Avx2;
#endif
  return InstructionSet::Baseline;
}

inline int vector_bytes() { return 16 << static_cast<int>(instruction_set()); }

}  // namespace rl
