#pragma once

#include "nest/nest.h"

// A GPU moves values as words of 32 or 64 bits: in vectors, between the lanes of a warp, and in atomics.
namespace rl::cuda {

// The value's bits, with zeros above them.
inline Reg to_word(Reg value) {
  const int64_t size = size_of(value.dtype());
  if (size >= 4) return reinterpret(value, size == 4 ? DType::Int32 : DType::Int64);
  return convert(size == 2 ? reinterpret(value, DType::Int16) : value, DType::Int32) & (size == 2 ? 0xFFFF : 0xFF);
}

// It ignores the bits above the value's.
inline Reg from_word(Reg word, DType dtype) {
  const int64_t size = size_of(dtype);
  if (size == 1) return convert(word & 0xFF, dtype);
  return reinterpret(size == 2 ? convert(word, DType::Int16) : word, dtype);
}

}  // namespace rl::cuda
