#pragma once

#include <cstddef>

#include "base/dtype.h"
#include "graph/primitive.h"

// The functions that kernels call, where they have neither an instruction nor an inline expansion.
namespace rl {

struct LibraryCall {
  Prim prim;
  DType dtype;
  bool takes_c_library;  // whose last digits Python's numbers have, in place of SLEEF's vector functions

  int64_t code() const {
    return static_cast<int>(prim) | static_cast<int>(dtype) << 8 | (takes_c_library ? 1 << 16 : 0);
  }
  static LibraryCall from_code(int64_t code) {
    return {static_cast<Prim>(code & 0xFF), static_cast<DType>(code >> 8 & 0xFF), code >> 16 != 0};
  }
};

using VectorFunction = void (*)();
// SLEEF's, for this processor's widest vectors. Null if it has none, and always in the small library, which calls C's.
VectorFunction vector_function(Prim prim, DType dtype);

// Makes a LibraryCall on `count` elements at `data`, in place. The second operands follow them.
void library_math(int64_t code, int64_t count, std::byte* data);

}  // namespace rl
