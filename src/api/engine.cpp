#include "api/engine.h"

#include "cpu/cpu_backend.h"
#include "plan/planner.h"

namespace rl {
namespace {

// Never destroyed, since other threads may be running kernels while the process exits.
CpuBackend& backend() {
  static auto& instance = *new CpuBackend;
  return instance;
}

}  // namespace

Executor& engine() {
  static auto& planner = *new Planner(backend());
  return planner;
}

int64_t kernels_compiled() { return backend().kernels_compiled(); }

}  // namespace rl
