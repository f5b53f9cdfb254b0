#pragma once

#include <string_view>

#include "backends/cpu/cost_model.h"
#include "base/dtype.h"

namespace rl {

class KernelStock;

// What kernels are sized from. Any target gives the right results on any machine, and the machine's own is the fastest.
struct Target {
  int vector_bytes;
  int vector_registers;
  CostModel costs = {};
  bool allows_winograd = true;
  // What its instruction for sums of integer products takes on the left, as many as fill 32 bits.
  DType dot_operand = DType::Int16;
  bool has_bfloat16_dots = false;
  // Whether Prim::Fma rounds only once.
  bool has_fused_multiply_add = true;
  // Its kernels are built ahead of time, so one form should serve for all sizes where that costs little.
  bool is_ahead_of_time = false;
  // The kernels that have been built ahead of time, which are taken where they will do.
  const KernelStock* stock = nullptr;

  int lanes(DType dtype) const { return vector_bytes / static_cast<int>(size_of(dtype)); }
};

struct Machine;

// With the usual size of cache for its kind.
Target target_of(const Machine& machine);
// For the machine that this process runs on.
Target local_target(const Machine& machine);
// "avx2", "avx512", "avx512vnni" or "neon". Raises for any other name.
Target target_named(std::string_view name);

}  // namespace rl
