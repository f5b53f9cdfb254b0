#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "backends/cpu/kernels/kernel.h"
#include "nest/compiled.h"
#include "plan/backend.h"

namespace rl {

class CpuBackend final : public Backend, public NestCompiler {
 public:
  // Any target gives the right results on any host, and the host's own is the fastest.
  explicit CpuBackend(Target target = host_target()) : target_(target) {}

  std::unique_ptr<Scheduler> scheduler() override;
  void share_out(size_t count, const std::function<void(size_t)>& work) override;
  std::shared_ptr<const CompiledKernel> compile(const Nest& nest) override;
  // One result for each kernel. Equal kernels share their code for as long as anything holds it.
  std::vector<std::shared_ptr<const CompiledKernel>> compile(std::span<const Kernel> kernels);

  int64_t kernels_compiled() const { return compiled_; }

 private:
  Target target_;
  std::atomic<int64_t> compiled_{0};
  std::mutex mutex_;
  std::unordered_map<Digest, std::weak_ptr<const CompiledKernel>> known_;  // spares generating the nest again
};

}  // namespace rl
