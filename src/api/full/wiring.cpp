#include <mutex>

#include "api/library.h"
#include "backends/cuda/cuda_backend.h"
#include "codegen/jit.h"

namespace rl {

NestCompiler* kernel_compiler() { return &host_compiler(); }

Target own_target() { return local_target(host_machine()); }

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
