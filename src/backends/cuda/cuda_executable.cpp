#include "backends/cuda/cuda_executable.h"

#include "backends/cuda/cuda_backend.h"
#include "plan/fusion.h"
#include "plan/summary.h"

namespace rl::cuda {
namespace {

// cuBLASLt asks for it. The arena starts with the workspace, and every allocator aligns that far.
constexpr int64_t kWorkspaceAlignment = 256;

}  // namespace

CudaExecutable::CudaExecutable(const Job& job, const Draft& draft, const Fusion& fusion, CudaBackend& backend,
                               const CostModel& costs, std::string* listing)
    : backend_(backend), context_(backend.context), settings_(settings_of(job.queue)) {
  const Graph& graph = draft.graph;
  steps_.reserve(fusion.groups.size());
  for (int index = 0; index < std::ssize(fusion.groups); ++index) {
    const Group& group = fusion.groups[index];
    steps_.push_back(group.is_opaque()
                         ? vendor_step(graph, fusion.homes, group.position, job.queue)
                         : Step{make_launch(graph, fusion.homes, group, costs, job.queue.is_deterministic)});
    if (job.report || listing) summaries_.push_back(summarize(fusion.groups, {&index, 1}, draft, job.graph));
  }
  std::vector<LaunchOperands*> operands;
  for (Step& step : steps_) operands.push_back(&step.launch);
  sources_ = Sources(graph, fusion.homes, operands);
  compile(job.options);
  join_arguments();
  if (steps_.size() > 1) graphs_.emplace(context_);
  if (listing) *listing = to_text();
}

CudaExecutable::~CudaExecutable() {
  const Context::Scope scope(context_);
  // The constants go next, and their allocator knows of only one stream.
  if (has_used_constants_ && backend_.has_used_several_streams) context_.drain();
  graphs_.reset();
}

Step CudaExecutable::vendor_step(const Graph& graph, const std::vector<Home>& homes, NodeId id, const Queue& queue) {
  const Node& node = graph[id];
  ensure(node.prim == Prim::VendorCall, "a GPU's graph has no step that only the CPU can take");
  Step step;
  NodeIds arrays = node.operands;
  arrays.push_back(id);
  for (const NodeId array : arrays) {
    const Home& home = homes[graph.base_of(array)];
    step.launch.patches.push_back({static_cast<int>(step.launch.arguments.size()), home.buffer});
    step.launch.arguments.push_back((home.map.offset + graph.map_of(array).offset) * size_of(graph[array].dtype));
  }
  step.launch.arguments.push_back(0);
  step.vendor = backend_.vendor_steps.find_or_make(graph, node, queue);
  for (const NodeId id : step.vendor->needs_aligned_operands ? node.operands : NodeIds()) {
    step.operand_bytes.push_back((reach_of(graph[id].shape, {graph.map_of(id).strides}).second + 1) *
                                 size_of(graph[id].dtype));
  }
  workspace_bytes_ = std::max(workspace_bytes_, round_up(step.vendor->workspace_bytes, kWorkspaceAlignment));
  return step;
}

void CudaExecutable::compile(const Options& options) {
  std::vector<Kernel> kernels;
  for (const Step& step : steps_) {
    if (!step.vendor) kernels.push_back(step.launch.kernel);
  }
  const std::vector<std::shared_ptr<const KernelCode>> compiled = backend_.compile(kernels, options);
  auto next = compiled.begin();
  for (Step& step : steps_) {
    if (!step.vendor) step.code = *next++;
  }
}

void CudaExecutable::join_arguments() {
  for (Step& step : steps_) {
    step.first_argument = arguments_.size();
    for (const auto& [argument, source] : step.launch.patches) {
      patches_.push_back({static_cast<int>(step.first_argument) + argument, source});
    }
    arguments_.insert(arguments_.end(), step.launch.arguments.begin(), step.launch.arguments.end());
    if (step.vendor) {
      patches_.push_back({static_cast<int>(arguments_.size()) - 1, static_cast<NodeId>(sources_.count())});
    }
  }
}

std::string CudaExecutable::to_text() const {
  std::string text = sources_.to_text();
  for (size_t i = 0; i < steps_.size(); ++i) {
    const Launch& launch = steps_[i].launch;
    std::vector<std::string> arguments;
    for (const int64_t argument : launch.arguments) arguments.push_back(std::to_string(argument));
    for (const auto& [argument, source] : launch.patches) arguments[argument] += format("+${}", source);
    const Kernel::Loops& loops = launch.kernel.loops;
    const std::string what = steps_[i].vendor
                                 ? "library"
                                 : format("{} blocks={} threads={} team={} lanes={}", steps_[i].code->name,
                                          launch.blocks, launch.kernel.block_size, loops.team, loops.lanes);
    text += format("# {}: {}\n{} ({})\n", summaries_[i].first.kind, summaries_[i].first.operations, what,
                   join(arguments, " "));
  }
  return text;
}

void CudaExecutable::run_and_time(const Job& job, const std::function<void(size_t step)>& enqueue) const {
  const Driver& api = driver();
  std::vector<Owned> events;
  for (size_t i = 0; i <= steps_.size(); ++i) events.push_back(make_owned(api.cuEventCreate, api.cuEventDestroy, 0));
  for (size_t i = 0; i <= steps_.size(); ++i) {
    api.cuEventRecord(events[i].get(), job.queue.stream);
    if (i < steps_.size()) enqueue(i);
  }
  api.cuStreamSynchronize(job.queue.stream);
  for (size_t i = 0; i < steps_.size(); ++i) {
    float milliseconds = 0;
    api.cuEventElapsedTime(&milliseconds, events[i].get(), events[i + 1].get());
    LaunchRecord& record = job.report->emplace_back(summaries_[i].first);
    record.site = job.sites[summaries_[i].second];
    record.seconds = milliseconds / 1000;
  }
}

// A caller's tensor may start anywhere.
std::vector<CudaExecutable::Detour> CudaExecutable::align_operands(std::span<int64_t> arguments) const {
  std::vector<Detour> detours;
  for (size_t index = 0; index < steps_.size(); ++index) {
    const Step& step = steps_[index];
    for (size_t operand = 0; operand < step.operand_bytes.size(); ++operand) {
      int64_t& address = arguments[step.first_argument + operand];
      if (address % kWidestAccess == 0) continue;
      detours.push_back({index, address, backend_.allocate(step.operand_bytes[operand], /*is_scratch=*/true)});
      address = static_cast<int64_t>(address_of(detours.back().copy->data()));
    }
  }
  return detours;
}

void CudaExecutable::run(const Job& job, std::span<std::byte* const> constants) const {
  // It is freed while the GPU still works in it, which is right since only later work in this stream gets it.
  const Ref<Buffer> arena = backend_.allocate(workspace_bytes_ + sources_.arena_bytes(), /*is_scratch=*/true);
  std::vector<int64_t> values(sources_.count() + 1, static_cast<int64_t>(address_of(arena->data())));
  sources_.resolve(job, constants, arena->data() + workspace_bytes_, values);
  std::vector<int64_t> arguments = arguments_;
  for (const auto& [argument, source] : patches_) arguments[argument] += values[source];
  const std::vector<Detour> detours = align_operands(arguments);
  const auto enqueue = [&](size_t index) {
    for (const auto& [step, source, copy] : detours) {
      if (step == index) driver().cuMemcpyDtoDAsync(address_of(copy->data()), source, copy->size(), job.queue.stream);
    }
    steps_[index].enqueue(context_, arguments, job.queue.stream);
  };

  const std::lock_guard lock(mutex_);
  has_used_constants_ = !constants.empty();
  if (job.has_written) *job.has_written = !job.graph.writes.empty();
  if (job.report) return run_and_time(job, enqueue);
  const bool suits_graph = graphs_ && detours.empty() && !is_being_captured(job.queue.stream);
  if (suits_graph && graphs_->launch(steps_, arguments, job.queue)) return;
  for (size_t index = 0; index < steps_.size(); ++index) enqueue(index);
}

}  // namespace rl::cuda
