#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "backends/cpu/kernels/kernel.h"
#include "codegen/compiler.h"
#include "nest/compiled.h"
#include "plan/backend.h"

namespace rl {

class CpuBackend final : public Backend, public NestCompiler {
 public:
  // Kernels are compiled for the machine, and sized for the target unless the options name another.
  CpuBackend(const Machine& machine, const Target& target);
  explicit CpuBackend(const Machine& machine) : CpuBackend(machine, target_of(machine)) {}

  Device device() const override { return Device::Cpu; }
  Ref<Buffer> allocate(int64_t bytes) override { return Buffer::allocate(bytes); }
  Ref<Buffer> upload(Ref<Buffer> on_cpu) override { return on_cpu; }
  std::unique_ptr<Scheduler> scheduler(const Options& options) override;
  void share_out(size_t count, const std::function<void(size_t)>& work) override;
  std::shared_ptr<const CompiledKernel> compile(const Nest& nest, const Options& options) override;
  // One result for each kernel. Equal kernels share their code for as long as anything holds it.
  std::vector<std::shared_ptr<const CompiledKernel>> compile(std::span<const Kernel> kernels, const Options& options);

  int64_t kernels_compiled() const { return compiled_; }

 private:
  Machine machine_;
  std::string machine_fingerprint_;
  Target target_;
  std::atomic<int64_t> compiled_{0};
  std::mutex mutex_;
  std::unordered_map<Digest, std::weak_ptr<const CompiledKernel>> known_;  // spares generating the nest again
};

}  // namespace rl
