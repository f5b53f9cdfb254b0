#include "backends/cpu/cpu_backend.h"

#include "backends/cpu/cpu_executable.h"
#include "backends/cpu/kernels/generate.h"
#include "backends/cpu/lowering/convolution.h"
#include "backends/cpu/lowering/products.h"
#include "backends/cpu/threads.h"
#include "base/error.h"
#include "base/os/disk_cache.h"
#include "base/os/headroom.h"
#include "base/text.h"
#include "codegen/compiler.h"
#include "codegen/linker.h"

namespace rl {
namespace {

constexpr size_t kSweepEvery = 1024;

class CpuScheduler final : public Scheduler {
 public:
  CpuScheduler(CpuBackend& backend, const Target& target, int threads)
      : backend_(backend), target_(target), threads_(threads) {}

  Dims settings() const override {
    return {threads_, target_.vector_bytes, target_.vector_registers, target_.costs.cache_bytes,
            target_.allows_winograd};
  }
  const PlanCosts& costs() const override { return target_.costs; }
  NodeId lower_matmul(PlanBuilder& builder, NodeId left, NodeId right, int64_t uses) const override {
    return rl::lower_matmul(builder, target_, left, right, uses);
  }
  NodeId lower_convolution(PlanBuilder& builder, const Node& conv) const override {
    return rl::lower_convolution(builder, target_, conv);
  }
  std::unique_ptr<const Executable> schedule(const Job& job, const Draft& draft, const Fusion& fusion,
                                             std::string* listing) const override {
    return std::make_unique<CpuExecutable>(job, draft, fusion, backend_, target_, threads_, listing);
  }

 private:
  CpuBackend& backend_;
  Target target_;
  int threads_;
};

}  // namespace

CpuBackend::CpuBackend(const Machine& machine, const Target& target)
    : machine_(machine), machine_fingerprint_(machine.fingerprint()), target_(target) {}

std::unique_ptr<Scheduler> CpuBackend::scheduler(const Options& options) {
  Target target = options.target.empty() ? target_ : target_named(options.target);
  target.allows_winograd = options.allows_winograd;
  return std::make_unique<CpuScheduler>(*this, target, available_threads());
}

void CpuBackend::share_out(size_t count, const std::function<void(size_t)>& work) { rl::share_out(count, work); }

std::shared_ptr<const CompiledKernel> CpuBackend::compile(const Nest& nest, const Options& options) {
  // Naming code by its nest, and not by its kernel, keeps the disk cache right when a generator changes.
  const Digest digest = digest_of(machine_fingerprint_ + to_text(nest.digest()));
  const std::string name = "kernel_" + to_text(digest);
  if (options.dumps()) {
    // As the dump of a plan names it.
    const std::string shown = format("kernel_{}", nest.digest());
    options.dump(shown + ".loops", to_text(nest));
    options.dump(shown + ".s", compile_nest(nest, shown, machine_, Emit::Assembly));
  }
  if (auto linked = find_linked(name)) return linked;
  require_headroom(kBytesToCompile);
  std::optional<std::string> object = read_cached_object(options.cache_folder, digest);
  if (!object) {
    object = compile_nest(nest, name, machine_, Emit::Object);
    ++compiled_;
    write_cached_object(options.cache_folder, digest, *object);
  }
  return link_object(name, *object);
}

std::vector<std::shared_ptr<const CompiledKernel>> CpuBackend::compile(std::span<const Kernel> kernels,
                                                                       const Options& options) {
  std::vector<std::shared_ptr<const CompiledKernel>> results(kernels.size());
  std::vector<Digest> digests;
  digests.reserve(kernels.size());
  std::unordered_map<Digest, size_t> first_use;  // of those that are missing
  std::vector<size_t> missing;
  const bool reuse = !options.dumps();
  std::unique_lock lock(mutex_);
  for (size_t i = 0; i < kernels.size(); ++i) {
    const auto known = known_.find(digests.emplace_back(kernels[i].digest()));
    if (reuse && known != known_.end()) results[i] = known->second.lock();
    if (!results[i] && first_use.try_emplace(digests[i], i).second) missing.push_back(i);
  }
  if (missing.empty()) return results;
  lock.unlock();
  share_out(missing.size(), [&](size_t i) {
    Nest nest;
    generate(kernels[missing[i]], nest);
    results[missing[i]] = compile(nest, options);
  });
  lock.lock();
  for (const size_t i : missing) {
    known_[digests[i]] = results[i];
    if (known_.size() % kSweepEvery == 0) {
      std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
    }
  }
  for (size_t i = 0; i < kernels.size(); ++i) {
    if (!results[i]) results[i] = results[first_use[digests[i]]];
  }
  return results;
}

}  // namespace rl
