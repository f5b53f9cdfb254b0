#include "backends/cpu/cpu_executable.h"

#include <chrono>

#include "backends/cpu/chains.h"
#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/launch_text.h"
#include "backends/cpu/stoppable.h"
#include "base/cancellation.h"
#include "base/text.h"
#include "library/library.h"
#include "nest/vector_math.h"
#include "plan/summary.h"

namespace rl {
namespace {

// One node and stand-ins for its operands, whose addresses and its own are the arguments.
Graph isolate(const Graph& graph, NodeId id, const std::vector<Home>& homes, Launch& launch) {
  Graph alone;
  Node node = graph[id];
  const auto add_address = [&](NodeId owner) {
    launch.patches.push_back({static_cast<int>(launch.arguments.size()), homes[owner].buffer});
    launch.arguments.push_back(0);
  };
  for (NodeId& operand : node.operands) {
    add_address(operand);
    alone.nodes.push_back({Prim::Input, graph[operand].dtype, graph[operand].shape, {}, InputRange()});
    operand = alone.size() - 1;
  }
  add_address(id);
  alone.nodes.push_back(std::move(node));
  return alone;
}

// Fills in the arguments that are addresses of this process's own code and objects.
void bind_addresses(const Launch& launch, const CompiledKernel* code, int64_t* arguments) {
  const auto library_for = [](const CompiledKernel& kernel) {
    return kernel.interpreter ? reinterpret_cast<int64_t>(kernel.interpreter)
                              : reinterpret_cast<int64_t>(&library_math);
  };
  if (!launch.pipeline) {
    arguments[Kernel::kLibrary] = library_for(*code);
    return;
  }
  arguments[Pipeline::kSelf] = reinterpret_cast<int64_t>(launch.pipeline.get());
  for (const std::vector<Pipeline::Stage>& stages : launch.pipeline->stages) {
    for (const Pipeline::Stage& stage : stages) {
      arguments[stage.first_argument + Kernel::kLibrary] = library_for(*stage.code);
    }
  }
}

}  // namespace

CpuExecutable::CpuExecutable(const Job& job, const Draft& draft, const Fusion& fusion, CpuBackend& backend,
                             const Target& target, int threads, std::string* listing)
    : backend_(backend), stock_(target.stock), threads_(threads) {
  const Graph& graph = draft.graph;
  std::vector<Chain> chains = make_chains(graph, fusion, target, threads_);
  std::vector<Launch> launches;
  launches.reserve(chains.size());
  steps_.reserve(chains.size());
  for (auto& [groups, launch] : chains) {
    const Group& group = fusion.groups[groups[0]];
    Step& step = steps_.emplace_back();
    step.pipeline = launch.pipeline;
    if (job.report || listing) summaries_.push_back(summarize(fusion.groups, groups, draft, job.graph));
    if (!launch.pipeline && launch.kernel.stores.empty()) {
      step.library = std::make_unique<Graph>(isolate(graph, group.position, fusion.homes, launch));
    }
    launches.push_back(std::move(launch));
  }
  std::vector<LaunchOperands*> operands;
  for (Launch& launch : launches) operands.push_back(&launch);
  sources_ = Sources(graph, fusion.homes, operands);
  if (listing) {
    *listing = sources_.to_text();
    for (size_t i = 0; i < launches.size(); ++i) {
      *listing +=
          format("# {}: {}\n{}", summaries_[i].first.kind, summaries_[i].first.operations, to_text(launches[i]));
    }
  }
  compile(launches, backend, job.options);
  join_arguments(launches, target.costs);
}

bool CpuExecutable::Step::is_interpreted() const {
  const auto has_one = [](const std::vector<Pipeline::Stage>& stages) {
    return std::ranges::any_of(stages, [](const Pipeline::Stage& stage) { return stage.code->interpreter != nullptr; });
  };
  return pipeline ? std::ranges::any_of(pipeline->stages, has_one) : code && code->interpreter;
}

bool CpuExecutable::is_current(const Job& /*job*/) const {
  return threads_ == available_threads() && stock_ == backend_.stock();
}

void CpuExecutable::compile(std::span<Launch> launches, CpuBackend& backend, const Options& options) {
  std::vector<Kernel> kernels;
  std::vector<std::shared_ptr<const CompiledKernel>*> holders;
  kernels.reserve(launches.size());
  holders.reserve(launches.size());
  for (size_t i = 0; i < launches.size(); ++i) {
    if (steps_[i].library) continue;
    if (!launches[i].pipeline) {
      kernels.push_back(std::move(launches[i].kernel));
      holders.push_back(&steps_[i].code);
      continue;
    }
    for (std::vector<Pipeline::Stage>& stages : launches[i].pipeline->stages) {
      for (Pipeline::Stage& stage : stages) {
        kernels.push_back(std::move(stage.kernel));
        holders.push_back(&stage.code);
      }
    }
  }
  std::vector<std::shared_ptr<const CompiledKernel>> compiled = backend.compile(kernels, options);
  for (size_t i = 0; i < compiled.size(); ++i) *holders[i] = std::move(compiled[i]);
}

void CpuExecutable::join_arguments(std::span<const Launch> launches, const CostModel& costs) {
  size_t argument_count = 0;
  size_t patch_count = 0;
  for (const Launch& launch : launches) {
    argument_count += launch.arguments.size();
    patch_count += launch.patches.size() + 1;
  }
  arguments_.reserve(argument_count);
  patches_.reserve(patch_count);
  work_.reserve(launches.size());
  double shared_cycles = 0;
  for (const Launch& launch : launches) {
    for (const auto& [argument, source] : launch.patches) {
      patches_.push_back({static_cast<int>(arguments_.size()) + argument, source});
    }
    if (launch.pipeline) {
      patches_.push_back(
          {static_cast<int>(arguments_.size()) + Pipeline::kScratch, static_cast<NodeId>(sources_.count())});
      scratch_bytes_ = std::max(scratch_bytes_, launch.pipeline->scratch_bytes);
    }
    arguments_.insert(arguments_.end(), launch.arguments.begin(), launch.arguments.end());
    shared_cycles += launch.threads > 1 ? launch.cycles : 0;
  }
  int64_t* arguments = arguments_.data();
  for (size_t i = 0; i < launches.size(); ++i) {
    const Launch& launch = launches[i];
    const int threads = shared_cycles < costs.cycles_for_team ? 1 : launch.threads;
    const double pieces = std::min(launch.cycles / costs.cycles_per_piece,
                                   static_cast<double>(std::min(launch.tasks, launch.most_pieces))) /
                          threads;
    if (launch.pipeline || steps_[i].code) bind_addresses(launch, steps_[i].code.get(), arguments);
    // Each thread keeps to the same scratch memory throughout.
    if (launch.pipeline) launch.pipeline->scratch_bytes = scratch_bytes_;
    const TaskFunction function = launch.pipeline ? Pipeline::run : steps_[i].code ? steps_[i].code->entry : nullptr;
    work_.push_back({function, arguments, launch.tasks, threads,
                     static_cast<int>(std::clamp<double>(pieces, 1, Work::kMostPieces)), launch.cycles});
    arguments += launch.arguments.size();
  }
}

void CpuExecutable::run_step(size_t index, const Work& work, const Job& job) const {
  using Clock = std::chrono::steady_clock;
  const Step& step = steps_[index];
  const Clock::time_point start = job.report ? Clock::now() : Clock::time_point();
  if (work.function) {
    run_in_parallel({&work, 1});
  } else {
    SmallVector<std::byte*, 4> addresses;
    for (const int64_t address : std::span(work.arguments, step.library->size())) {
      addresses.push_back(reinterpret_cast<std::byte*>(address));
    }
    run_library_step(*step.library, step.library->nodes.back(), std::span(addresses).first(addresses.size() - 1),
                     addresses.back(), {threads_, share_out});
  }
  if (!job.report) return;
  LaunchRecord& record = job.report->emplace_back(summaries_[index].first);
  if (step.is_interpreted()) record.kind = "interpreted " + record.kind;
  record.site = job.sites[summaries_[index].second];
  record.seconds = std::chrono::duration<double>(Clock::now() - start).count();
}

void CpuExecutable::run(const Job& job, std::span<std::byte* const> constants) const {
  Ref<Buffer> own;
  Ref<Buffer>& arena = job.arena ? *job.arena : own;
  const int64_t bytes = sources_.arena_bytes() + threads_ * scratch_bytes_;
  if (!arena || arena->size() < bytes) arena = Buffer::allocate(bytes);
  thread_local struct {
    std::vector<int64_t> values;
    std::vector<int64_t> arguments;
    std::vector<Work> work;
  } scratch;
  auto& [values, arguments, work] = scratch;
  values.resize(sources_.count() + 1);
  sources_.resolve(job, constants, arena->data(), values);
  values.back() = reinterpret_cast<int64_t>(arena->data() + sources_.arena_bytes());
  for (int thread = 0; scratch_bytes_ > 0 && thread < threads_; ++thread) {
    new (arena->data() + sources_.arena_bytes() + thread * scratch_bytes_) Pipeline::Progress();
  }
  arguments = arguments_;
  for (const auto& [argument, source] : patches_) arguments[argument] += values[source];
  work = work_;
  for (Work& step : work) step.arguments = arguments.data() + (step.arguments - arguments_.data());

  if (job.has_written) *job.has_written = !job.graph.writes.empty() || !job.graph.spare_slots.empty();
  for (auto next = work.begin(); next != work.end();) {
    const auto end = job.report ? next : std::ranges::find(next, work.end(), nullptr, &Work::function);
    is_cancellable() ? run_stoppably({next, end}) : run_in_parallel({next, end});
    if (end == work.end()) break;
    stop_if_cancelled();
    run_step(end - work.begin(), *end, job);
    next = end + 1;
  }
}

}  // namespace rl
