#pragma once

#include <string_view>

#include "backends/cpu/cost_model.h"
#include "base/dtype.h"

namespace rl {

// What kernels are sized from. Any target gives the right results on any machine, and the machine's own is the fastest.
struct Target {
  int vector_bytes;
  int vector_registers;
  CostModel costs = {};
  bool allows_winograd = true;
  // What its instruction for sums of integer products takes on the left, as many as fill 32 bits.
  DType dot_operand = DType::Int16;
  bool has_bfloat16_dots = false;

  int lanes(DType dtype) const { return vector_bytes / static_cast<int>(size_of(dtype)); }
};

struct Machine;

// For the machine that this process runs on.
Target target_of(const Machine& machine);
// "avx2", "avx512", "avx512vnni" or "neon". Raises for any other name.
Target target_named(std::string_view name);

}  // namespace rl
