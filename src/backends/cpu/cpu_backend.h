#pragma once

#include "backends/cpu/kernels/kernel.h"
#include "backends/kernel_cache.h"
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
  std::unique_ptr<Scheduler> scheduler(const Job& job) override;
  void share_out(size_t count, const std::function<void(size_t)>& work) override;
  std::shared_ptr<const CompiledKernel> compile(const Nest& nest, const Options& options) override;
  // One result for each kernel. Equal kernels share their code for as long as anything holds it.
  std::vector<std::shared_ptr<const CompiledKernel>> compile(std::span<const Kernel> kernels, const Options& options);

 private:
  Machine machine_;
  std::string machine_fingerprint_;
  Target target_;
  KernelCache<CompiledKernel> kernels_;
};

}  // namespace rl
