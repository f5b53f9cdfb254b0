#include "backends/cpu/cpu_backend.h"

#include "backends/cpu/cpu_executable.h"
#include "backends/cpu/kernels/generate.h"
#include "backends/cpu/lowering/convolution.h"
#include "backends/cpu/lowering/products.h"
#include "backends/cpu/threads.h"
#include "base/error.h"
#include "base/text.h"
#include "codegen/compiler.h"
#include "codegen/linker.h"

namespace rl {
namespace {

class CpuScheduler final : public Scheduler {
 public:
  CpuScheduler(CpuBackend& backend, const Target& target, int threads)
      : backend_(backend), target_(target), threads_(threads) {}

  Dims settings() const override {
    return {threads_,
            target_.vector_bytes,
            target_.vector_registers,
            target_.costs.cache_bytes,
            target_.allows_winograd,
            static_cast<int64_t>(target_.dot_operand),
            target_.has_bfloat16_dots};
  }
  const PlanCosts& costs() const override { return target_.costs; }
  NodeId lower_product(PlanBuilder& builder, const Node& node, int64_t uses) const override {
    return node.prim == Prim::Conv ? lower_convolution(builder, target_, node)
                                   : lower_matmul(builder, target_, node.operands[0], node.operands[1], uses);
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

std::unique_ptr<Scheduler> CpuBackend::scheduler(const Job& job) {
  const Options& options = job.options;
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
  return link_object(name, cached_code(nest, name, digest, machine_, Emit::Object, options));
}

std::vector<std::shared_ptr<const CompiledKernel>> CpuBackend::compile(std::span<const Kernel> kernels,
                                                                       const Options& options) {
  return kernels_.find_or_compile(kernels, !options.dumps(), *this, [&](const Kernel& kernel) {
    Nest nest;
    generate(kernel, nest);
    return compile(nest, options);
  });
}

}  // namespace rl
