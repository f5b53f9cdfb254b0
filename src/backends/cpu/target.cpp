#include "backends/cpu/target.h"

#include "base/error.h"
#include "base/os/process.h"
#include "nest/machine.h"

namespace rl {
namespace {

// What differs from the defaults was measured on an Ice Lake, which broadcasts one number from memory in a cycle.
Target avx512() {
  Target target{64, 32};
  target.costs.cache_bytes = 1 << 20;
  target.costs.load_bound_filters = 16;
  return target;
}

}  // namespace

Target target_of(const Machine& machine) {
  Target target = machine.has_feature("avx512f") ? avx512()
                  : machine.has_feature("avx")   ? Target{32, 16}
                                                 : Target{16, machine.triple.starts_with("x86") ? 16 : 32};
  if (machine.has_feature("avx512vnni") || machine.has_feature("avxvnni")) target.dot_operand = DType::UInt8;
  if (machine.has_feature("dotprod")) target.dot_operand = DType::Int8;
  target.has_fused_multiply_add = !machine.triple.starts_with("x86") || machine.has_feature("fma");
  // Intel's instruction is slower than the two multiplies that it replaces.
  target.has_bfloat16_dots = machine.has_feature("avx512bf16") && machine.cpu.starts_with("znver");
  // It fetches one run a quarter faster than four.
  if (machine.cpu == "znver5") target.costs.memory_streams = 1;
  return target;
}

Target local_target(const Machine& machine) {
  constexpr int64_t kLargestCache = 2 << 20;
  Target target = target_of(machine);
  if (const auto bytes = level2_cache_bytes()) target.costs.cache_bytes = std::min(*bytes, kLargestCache);
  return target;
}

Target target_named(std::string_view name) {
  if (name == "avx512") return avx512();
  if (name == "avx2") return {32, 16};
  if (name == "avx512vnni") {
    Target target{64, 32, avx512().costs, true, DType::UInt8, true};
    target.costs.memory_streams = 1;
    return target;
  }
  if (name == "neon") return {16, 32, {}, true, DType::Int8};
  fail_as(kValueError, "RUSHLIGHT_TARGET is '{}', but must be avx2, avx512, avx512vnni or neon", name);
}

}  // namespace rl
