#pragma once

#include <string_view>

#include "base/dtype.h"

namespace rl {

// What kernels are sized from.
struct Target {
  int vector_bytes;
  int vector_registers;
  int cache_bytes = 512 << 10;  // that one core has to itself
  bool allows_winograd = true;

  int lanes(DType dtype) const { return vector_bytes / static_cast<int>(size_of(dtype)); }
};

Target host_target();
// "avx2", "avx512" or "neon". Raises for any other name.
Target target_named(std::string_view name);

}  // namespace rl
