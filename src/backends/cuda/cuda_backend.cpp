#include "backends/cuda/cuda_backend.h"

#include <cstring>

#include "backends/cpu/threads.h"
#include "backends/cuda/cuda_executable.h"
#include "backends/cuda/lowering.h"
#include "backends/cuda/reductions.h"

namespace rl::cuda {
namespace {

// The driver takes up to this much from the host's ordinary memory without waiting for the GPU.
constexpr int64_t kSmallUpload = 64 << 10;

class CudaScheduler final : public Scheduler {
 public:
  CudaScheduler(CudaBackend& backend, const Queue& queue) : backend_(backend), queue_(queue) {}

  Dims settings() const override { return settings_of(queue_); }
  const PlanCosts& costs() const override { return costs_; }
  bool rewrite(Draft& draft) const override {
    choose_image_layouts(draft.graph, backend_.context.has_newer_floats() && queue_.allows_tf32_convolutions);
    return absorb_epilogues(draft, costs_);
  }
  NodeId lower_product(PlanBuilder& builder, const Node& node, int64_t /*uses*/) const override {
    return cuda::lower_product(builder, node, costs_, backend_.context.has_newer_floats());
  }
  NodeId lower_reduction(PlanBuilder& builder, Prim prim, NodeId source, size_t kept_axes) const override {
    return cuda::lower_reduction(builder, prim, source, kept_axes, costs_);
  }
  std::unique_ptr<const Executable> schedule(const Job& job, const Draft& draft, const Fusion& fusion,
                                             std::string* listing) const override {
    return std::make_unique<CudaExecutable>(job, draft, fusion, backend_, costs_, listing);
  }

 private:
  CudaBackend& backend_;
  Queue queue_;
  CostModel costs_;
};

void refuse_capture(const Queue& queue, std::string_view work) {
  if (is_being_captured(queue.stream)) fail("this call {}, so it cannot be captured in a CUDA graph", work);
}

}  // namespace

std::unique_ptr<Scheduler> CudaBackend::scheduler(const Job& job) {
  return std::make_unique<CudaScheduler>(*this, job.queue);
}

void CudaBackend::share_out(size_t count, const std::function<void(size_t)>& work) { rl::share_out(count, work); }

std::vector<std::shared_ptr<const KernelCode>> CudaBackend::compile(std::span<const Kernel> kernels,
                                                                    const Options& options) {
  return kernels_.find_or_compile(kernels, !options.dumps(), *this, [&](const Kernel& kernel) {
    return std::make_shared<const KernelCode>(context, kernel, options);
  });
}

Ref<Buffer> CudaBackend::allocate(int64_t bytes, bool is_scratch) {
  if (bytes == 0) return make_ref<Buffer>(nullptr, 0, context.device);
  GpuHost& host = GpuHost::current();
  Ref<Buffer> hosts = host.allocate(context.device, bytes, is_scratch);
  return hosts ? std::move(hosts) : allocator_.allocate(bytes, host.queue(context.device).stream);
}

Ref<Buffer> CudaBackend::allocate_witness() {
  Ref<Buffer> mailbox = mailboxes_.take();
  return mailbox ? std::move(mailbox) : allocate(sizeof(int64_t), /*is_scratch=*/true);
}

// The driver reads pinned memory later, so small data goes by way of a copy that is not pinned, and large data is
// waited for.
void CudaBackend::upload(std::byte* to, const std::byte* from, int64_t bytes, const Queue& queue) {
  const Context::Scope scope(context);
  refuse_capture(queue, "draws random numbers or uses data from the CPU");
  const std::vector<std::byte> unpinned(from, from + (bytes <= kSmallUpload ? bytes : 0));
  driver().cuMemcpyHtoDAsync(address_of(to), unpinned.empty() ? from : unpinned.data(), bytes, queue.stream);
  if (unpinned.empty()) wait(queue);
}

void CudaBackend::download(std::byte* to, const std::byte* from, int64_t bytes, const Queue& queue) {
  const Context::Scope scope(context);
  refuse_capture(queue, "checks an index or reads a tensor's data");
  if (mailboxes_.holds(from)) {
    const int64_t word = Mailboxes::wait_for(from, queue.stream);
    std::memcpy(to, &word, bytes);
    return;
  }
  driver().cuMemcpyDtoHAsync(to, address_of(from), bytes, queue.stream);
  wait(queue);
}

void CudaBackend::copy(std::byte* to, const std::byte* from, int64_t bytes, const Queue& queue) {
  const Context::Scope scope(context);
  driver().cuMemcpyDtoDAsync(address_of(to), address_of(from), bytes, queue.stream);
}

void CudaBackend::wait(const Queue& queue) {
  const Context::Scope scope(context);
  driver().cuStreamSynchronize(queue.stream);
}

// Copies what the job reads of the CPU's memory, and points its slots at the copies. Small ranges, such as an
// optimizer's step counts, travel together.
Ref<Buffer> CudaBackend::stage_host_ranges(Job& job) {
  const auto padded = [](const HostRange& range) { return round_up(range.end - range.begin, kWidestAccess); };
  int64_t total = 0;
  for (const HostRange& range : job.graph.host_ranges) total += padded(range);
  Ref<Buffer> staged = allocate(total, /*is_scratch=*/true);
  std::vector<std::byte> packed;
  std::byte* large = staged->data() + total;
  for (const HostRange& range : job.graph.host_ranges) {
    const std::span data(job.slots[range.slot] + range.begin, range.end - range.begin);
    std::byte* place = staged->data() + packed.size();
    if (std::ssize(packed) + padded(range) <= kSmallUpload) {
      packed.insert(packed.end(), data.begin(), data.end());
      packed.resize(round_up(std::ssize(packed), kWidestAccess));
    } else {
      upload(place = large -= padded(range), data.data(), std::ssize(data), job.queue);
    }
    job.slots[range.slot] = place - range.begin;
  }
  if (!packed.empty()) upload(staged->data(), packed.data(), std::ssize(packed), job.queue);
  return staged;
}

// The caller's graph will use the plan's constants for as long as it likes.
void CudaBackend::run_for_capture(Job job) {
  std::shared_ptr<const void> plan;
  if (!job.plan) job.plan = &plan;
  planner_.run(job);
  const std::lock_guard lock(mutex_);
  captured_plans_.insert(*job.plan);
}

void CudaBackend::run(const Job& job) {
  const Context::Scope scope(context);
  if (job.graph.host_ranges.empty() && is_being_captured(job.queue.stream)) return run_for_capture(job);
  if (const std::lock_guard lock(mutex_); last_stream_ != job.queue.stream) {
    has_used_several_streams = last_stream_.has_value();
    last_stream_ = job.queue.stream;
  }
  allocator_.note_uses(job.slots, job.queue.stream);
  if (job.graph.host_ranges.empty()) return planner_.run(job);
  Job on_gpu = job;
  const Ref<Buffer> staged = stage_host_ranges(on_gpu);
  planner_.run(on_gpu);
}

}  // namespace rl::cuda
