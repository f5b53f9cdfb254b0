#include "backends/cpu/cpu_backend.h"

#include "backends/cpu/cpu_executable.h"
#include "backends/cpu/kernels/generate.h"
#include "backends/cpu/lowering/convolution.h"
#include "backends/cpu/lowering/products.h"
#include "backends/cpu/threads.h"
#include "base/os/process.h"
#include "nest/library_math.h"
#include "nest/nest_interpreter.h"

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
            target_.has_bfloat16_dots,

            target_.stock ? target_.stock->generation : 0};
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

struct InterpretedKernel final : CompiledKernel {
  explicit InterpretedKernel(const Nest& nest) : program(nest) {
    interpreter = &program;
    entry = [](const int64_t* arguments, int64_t begin, int64_t end) {
      reinterpret_cast<const NestInterpreter*>(arguments[Kernel::kLibrary])
          ->run(arguments, begin, end, Kernel::kLibrary, reinterpret_cast<int64_t>(&library_math));
    };
  }

  NestInterpreter program;
};

std::shared_ptr<const CompiledKernel> find_in(const KernelStock* stock, const Digest& digest) {
  const TaskFunction function = stock ? stock->find(digest) : nullptr;
  if (!function) return nullptr;
  const auto found = std::make_shared<CompiledKernel>();
  found->entry = function;
  return found;
}

}  // namespace

std::unique_ptr<Scheduler> CpuBackend::scheduler(const Job& job) {
  const Options& options = job.options;
  const KernelStock* const stocked = stock();
  Target target = !options.target.empty() ? target_named(options.target) : stocked ? stocked->target : target_;
  target.stock = stocked;
  target.allows_winograd = options.allows_winograd;
  return std::make_unique<CpuScheduler>(*this, target, available_threads());
}

void CpuBackend::share_out(size_t count, const std::function<void(size_t)>& work) { rl::share_out(count, work); }

void CpuBackend::add_to_stock(const void* table) {
  const std::lock_guard lock(mutex_);
  if (std::ranges::any_of(stocks_, [&](const auto& entry) { return entry.first == table; })) return;
  stock_ = stocks_.emplace_back(table, std::make_unique<KernelStock>(stock(), table)).second.get();
  has_interpreted_ = false;
}

// With no stock, the compiler's own error says what to do.
bool CpuBackend::may_compile() const { return compiler_ && (!stock() || may_make_executable_memory()); }

std::shared_ptr<const CompiledKernel> CpuBackend::compile(const Nest& nest, const Options& options) {
  if (auto found = stock() ? find_in(stock(), nest.digest()) : nullptr) return found;
  return may_compile() ? compiler_->compile(nest, options) : nullptr;
}

std::vector<std::shared_ptr<const CompiledKernel>> CpuBackend::compile(std::span<const Kernel> kernels,
                                                                       const Options& options) {
  if (on_needed) on_needed(kernels);
  const auto make = [&](const Kernel& kernel) -> std::shared_ptr<const CompiledKernel> {
    Nest nest;
    generate(kernel, nest);
    if (may_compile()) return compiler_->compile(nest, options);
    if (!has_interpreted_.exchange(true) && on_interpreted) on_interpreted();
    return std::make_shared<InterpretedKernel>(nest);
  };
  if (!stock()) return kernels_.find_or_compile(kernels, !options.dumps(), *this, make);
  std::vector<std::shared_ptr<const CompiledKernel>> results;
  std::vector<Kernel> missing;
  for (const Kernel& kernel : kernels) {
    if (!results.emplace_back(find_in(stock(), kernel.digest()))) missing.push_back(kernel);
  }
  const auto made = kernels_.find_or_compile(std::span<const Kernel>(missing), !options.dumps(), *this, make);
  for (auto next = made.begin(); std::shared_ptr<const CompiledKernel> & result : results) {
    if (!result) result = *next++;
  }
  return results;
}

}  // namespace rl
