#include "api/engine.h"

#include <atomic>
#include <shared_mutex>
#include <thread>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/thread_count.h"
#include "backends/cuda/cuda_backend.h"
#include "base/os/process.h"
#include "plan/planner.h"

namespace rl {
namespace {

// Never destroyed, since other threads may be running kernels while the process exits.
CpuBackend& backend() {
  static auto& instance = *new CpuBackend(Machine::host());
  return instance;
}

// A fork waits for the plans that other threads are making or running, so that the child inherits no held lock.
class ForkGate {
 public:
  static void install() {
    // The last handler to be registered runs first. That of LLVM's OpenMP, which conda uses, takes a lock that a
    // running plan needs in order to end.
    initialize_openmp();
    on_fork(close, open, [] {
      mutex = new std::shared_mutex;
      waiting_forks = 0;
    });
  }

  // The mutex favours its readers, so threads whose calls overlap would keep a fork out for ever.
  static std::shared_lock<std::shared_mutex> pass() {
    while (waiting_forks.load(std::memory_order_relaxed) > 0) {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    return std::shared_lock(*mutex);
  }

 private:
  static void close() {
    ++waiting_forks;
    mutex->lock();
  }
  static void open() {
    mutex->unlock();
    --waiting_forks;
  }

  static inline std::shared_mutex first_mutex;
  static inline std::shared_mutex* mutex = &first_mutex;
  static inline std::atomic<int> waiting_forks{0};
};

class Engine final : public Executor, public NestCompiler {
 public:
  Engine() { ForkGate::install(); }

  void run(const Job& job) override {
    const auto lock = ForkGate::pass();
    planner_.run(job);
  }

  std::shared_ptr<const CompiledKernel> compile(const Nest& nest, const Options& options) override {
    const auto lock = ForkGate::pass();
    return backend().compile(nest, options);
  }

 private:
  Planner planner_{backend()};
};

}  // namespace

Executor& engine() {
  static auto& instance = *new Engine;
  return instance;
}

// A GPU's jobs do not pass the ForkGate. They may need the host's lock, which a thread that forks holds, and CUDA does
// not work in a forked child anyway.
Gpu& gpu_at(Device device) {
  static std::atomic<Gpu*> opened[kMaxDeviceIndex + 1];
  static std::mutex mutex;
  std::atomic<Gpu*>& gpu = opened[index_of(device)];
  if (!gpu) {
    const std::lock_guard lock(mutex);
    if (!gpu) gpu = new cuda::CudaBackend(device);
  }
  return *gpu;
}

}  // namespace rl
