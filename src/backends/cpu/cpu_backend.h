#pragma once

#include <atomic>

#include "backends/cpu/kernel_stock.h"
#include "backends/cpu/kernels/kernel.h"
#include "backends/kernel_cache.h"
#include "nest/compiled.h"
#include "plan/backend.h"

namespace rl {

// A kernel's code comes from the stock, or else from the compiler. With neither, its nest is interpreted.
class CpuBackend final : public Backend, public NestCompiler {
 public:
  // Kernels are sized for the target, unless the stock or the options have another. The compiler may be null.
  CpuBackend(const Target& target, NestCompiler* compiler) : target_(target), compiler_(compiler) {}

  Device device() const override { return Device::Cpu; }
  std::unique_ptr<Scheduler> scheduler(const Job& job) override;
  void share_out(size_t count, const std::function<void(size_t)>& work) override;
  std::shared_ptr<const CompiledKernel> compile(const Nest& nest, const Options& options) override;
  // One result for each kernel. Equal kernels share their code for as long as anything holds it.
  std::vector<std::shared_ptr<const CompiledKernel>> compile(std::span<const Kernel> kernels, const Options& options);

  // Null until a table has been added. It lasts for ever, and each new table makes another.
  const KernelStock* stock() const { return stock_.load(std::memory_order_acquire); }
  void add_to_stock(const void* table);

  // These may be called on several threads at once. The second is called once for each stock.
  std::function<void(std::span<const Kernel>)> on_needed;
  std::function<void()> on_interpreted;

 private:
  bool may_compile() const;

  Target target_;
  NestCompiler* compiler_;
  KernelCache<CompiledKernel> kernels_;
  std::mutex mutex_;
  std::vector<std::pair<const void*, std::unique_ptr<const KernelStock>>> stocks_;  // each with its last table
  std::atomic<const KernelStock*> stock_{nullptr};
  std::atomic<bool> has_interpreted_{false};
};

}  // namespace rl
