#include "api/engine.h"

#include <shared_mutex>

#include "backends/cpu/cpu_backend.h"
#include "base/os/process.h"
#include "plan/planner.h"

namespace rl {
namespace {

// Never destroyed, since other threads may be running kernels while the process exits.
CpuBackend& backend() {
  static auto& instance = *new CpuBackend;
  return instance;
}

// A fork waits for the plans that other threads are making or running, so that the child inherits no held lock.
class Engine final : public Executor, public NestCompiler {
 public:
  Engine() {
    on_fork([] { gate()->lock(); }, [] { gate()->unlock(); }, [] { gate() = new std::shared_mutex; });
  }

  void run(const Job& job) override {
    const std::shared_lock lock(*gate());
    planner_.run(job);
  }

  std::shared_ptr<const CompiledKernel> compile(const Nest& nest) override {
    const std::shared_lock lock(*gate());
    return backend().compile(nest);
  }

 private:
  static std::shared_mutex*& gate() {
    static auto* mutex = new std::shared_mutex;
    return mutex;
  }

  Planner planner_{backend()};
};

}  // namespace

Executor& engine() {
  static auto& instance = *new Engine;
  return instance;
}

int64_t kernels_compiled() { return backend().kernels_compiled(); }

}  // namespace rl
