#pragma once

#include <set>

#include "backends/cuda/allocator.h"
#include "backends/cuda/kernel_code.h"
#include "backends/cuda/mailboxes.h"
#include "backends/cuda/vendor_step.h"
#include "backends/kernel_cache.h"
#include "graph/devices.h"
#include "plan/planner.h"

namespace rl::cuda {

// One NVIDIA GPU, with its plans.
class CudaBackend final : public Gpu, Backend {
 public:
  explicit CudaBackend(Device device) : context(device) {}

  void run(const Job& job) override;
  Ref<Buffer> allocate(int64_t bytes) override { return allocate(bytes, /*is_scratch=*/false); }
  Ref<Buffer> allocate(int64_t bytes, bool is_scratch);
  Ref<Buffer> allocate_witness() override;
  bool supports(const Graph& call) override { return vendor_steps.supports(call, call.nodes.back()); }
  void upload(std::byte* to, const std::byte* from, int64_t bytes, const Queue& queue) override;
  void download(std::byte* to, const std::byte* from, int64_t bytes, const Queue& queue) override;
  void copy(std::byte* to, const std::byte* from, int64_t bytes, const Queue& queue) override;
  void wait(const Queue& queue) override;

  // One result for each kernel. Equal kernels share their code for as long as anything holds it.
  std::vector<std::shared_ptr<const KernelCode>> compile(std::span<const Kernel> kernels, const Options& options);

  Context context;
  VendorSteps vendor_steps{context};
  std::atomic<bool> has_used_several_streams = false;

 private:
  Device device() const override { return context.device; }
  std::unique_ptr<Scheduler> scheduler(const Job& job) override;
  Ref<Buffer> allocate_between_stages(int64_t bytes) override { return allocate(bytes, /*is_scratch=*/true); }
  void share_out(size_t count, const std::function<void(size_t)>& work) override;
  Ref<Buffer> stage_host_ranges(Job& job);
  void run_for_capture(Job job);

  std::mutex mutex_;  // for the next two
  std::optional<Handle> last_stream_;
  std::set<std::shared_ptr<const void>> captured_plans_;
  Allocator allocator_{context};
  Mailboxes mailboxes_{context};
  KernelCache<KernelCode> kernels_;
  Planner planner_{*this};
};

}  // namespace rl::cuda
