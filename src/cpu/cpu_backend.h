#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "cpu/compiler.h"
#include "kernels/backend.h"

namespace rl {

class CpuBackend final : public Backend {
 public:
  // Any target gives the right results on any host, and the host's own is the fastest.
  explicit CpuBackend(Target target = Machine::host().target()) : target_(target) {}

  Target target() const override;
  int thread_count() const override;
  std::vector<std::shared_ptr<const CompiledKernel>> compile(std::span<const Kernel> kernels) override;
  std::shared_ptr<const CompiledKernel> compile(const Nest& nest) override;
  void run(std::span<const Work> steps) override;

  int64_t kernels_compiled() const { return compiled_; }

 private:
  Target target_;
  std::atomic<int64_t> compiled_{0};
  std::mutex mutex_;
  std::unordered_map<Digest, std::weak_ptr<const CompiledKernel>> known_;  // spares generating the nest again
};

}  // namespace rl
