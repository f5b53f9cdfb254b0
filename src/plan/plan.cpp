#include "plan/plan.h"

#include <chrono>

#include "base/settings.h"
#include "base/text.h"
#include "graph/evaluator.h"
#include "plan/memory.h"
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
    alone.nodes.push_back({Prim::Input, graph[operand].dtype, graph[operand].shape});
    operand = alone.size() - 1;
  }
  add_address(id);
  alone.nodes.push_back(std::move(node));
  return alone;
}

void dump_graphs(const Graph& recorded, const Graph& rewritten) {
  static std::atomic<int> count{0};
  const int number = count++;
  dump(format("plan{}_00_recorded.graph", number), to_text(recorded));
  dump(format("plan{}_01_rewritten.graph", number), to_text(rewritten));
}

}  // namespace

Plan::Plan(const Job& job, Backend& backend, ConstantFolder& folder, bool fix_scalars) {
  Rewritten rewritten = rewrite(job.graph, backend.target(), fix_scalars);
  constants_ = folder.fold(rewritten, job);
  for (const NodeId id : rewritten.fixed_scalars) fixed_scalars_.emplace_back(id, job.graph[id].value);
  for (const Node& node : job.graph.nodes) {
    if (node.prim == Prim::Input && node.input_constant_id() != 0) {
      constant_lives_.push_back(std::atomic_load(job.constant_lives[node.input_slot()]));
    }
  }
  const Graph& graph = rewritten.graph;
  if (dumping()) dump_graphs(job.graph, graph);

  const Schedule schedule = fuse(graph);
  std::vector<Kernel> kernels;
  for (const Group& group : schedule.groups) {
    Step& step = steps_.emplace_back();
    step.origin = origin_of(group, rewritten);
    step.summary = summarize(group, rewritten, job.graph);
    if (group.items.empty() && graph[group.position].prim != Prim::Pad) {
      step.evaluated = isolate(graph, group.position, schedule.homes, step.launch);
    } else {
      step.launch = make_launch(graph, schedule.homes, group, backend.target(), backend.thread_count());
      kernels.push_back(std::move(step.launch.kernel));
    }
  }
  const std::vector<std::shared_ptr<const CompiledKernel>> compiled = backend.compile(kernels);
  auto next = compiled.begin();
  for (Step& step : steps_) {
    if (step.evaluated.nodes.empty()) step.code = *next++;
  }
  assign_sources(graph, schedule.homes);
}

void Plan::assign_sources(const Graph& graph, const std::vector<Home>& homes) {
  std::vector<int> source_of(graph.size(), -1);
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    source_of[homes[graph.outputs[i]].buffer] = static_cast<int>(sources_.size());
    sources_.push_back({Source::Kind::Output, static_cast<int64_t>(i)});
  }
  std::vector<Lifetime> lifetimes;
  const auto new_source = [&](const Node& node, int step) -> Source {
    if (node.prim == Prim::Scalar) return {Source::Kind::Scalar, recorded_leaf(node)};
    if (node.prim != Prim::Input) {
      lifetimes.push_back({node.bytes(), step, step});
      return {Source::Kind::Arena, std::ssize(lifetimes) - 1};
    }
    if (node.input_constant_id() == 0) return {Source::Kind::Input, recorded_leaf(node)};
    if (node.input_constant_id() > 0) {
      return {Source::Kind::Slot, static_cast<int64_t>(node.input_slot()), node.value * size_of(node.dtype)};
    }
    return {Source::Kind::Fixed, 0, reinterpret_cast<int64_t>((*constants_[-1 - node.params.back()])->data())};
  };
  for (int step = 0; step < std::ssize(steps_); ++step) {
    for (Launch::Patch& patch : steps_[step].launch.patches) {
      int& source = source_of[patch.node];
      if (source < 0) {
        source = static_cast<int>(sources_.size());
        sources_.push_back(new_source(graph[patch.node], step));
      }
      if (sources_[source].kind == Source::Kind::Arena) lifetimes[sources_[source].index].last = step;
      patch.node = source;
    }
  }
  const Arena arena = plan_memory(lifetimes);
  arena_bytes_ = arena.bytes;
  for (Source& source : sources_) {
    if (source.kind == Source::Kind::Arena) source.offset = arena.offsets[source.index];
  }
}

bool Plan::fits(const Graph& graph) const {
  return std::ranges::all_of(fixed_scalars_,
                             [&](const auto& scalar) { return graph[scalar.first].value == scalar.second; });
}

bool Plan::is_stale() const { return std::ranges::any_of(constant_lives_, &std::weak_ptr<const void>::expired); }

int64_t Plan::resolve(const Source& source, const Job& job, const Buffer& arena) {
  const auto address = [](const std::byte* pointer) { return reinterpret_cast<int64_t>(pointer); };
  switch (source.kind) {
    case Source::Kind::Arena: return address(arena.data()) + source.offset;
    case Source::Kind::Output: return address(job.outputs[source.index]);
    case Source::Kind::Slot: return address(job.slots[source.index]) + source.offset;
    case Source::Kind::Input: {
      const Node& input = job.graph.nodes[source.index];
      return address(job.slots[input.input_slot()]) + input.value * size_of(input.dtype);
    }
    case Source::Kind::Scalar: return job.graph.nodes[source.index].value;
    default: return source.offset;
  }
}

void Plan::run(const Job& job, Backend& backend) const {
  using Clock = std::chrono::steady_clock;
  const Ref<Buffer> arena = Buffer::allocate(arena_bytes_);
  std::vector<int64_t> values(sources_.size());
  std::ranges::transform(sources_, values.begin(), [&](const Source& source) { return resolve(source, job, *arena); });
  std::vector<int64_t> arguments;
  for (const Step& step : steps_) {
    const Clock::time_point start = job.report ? Clock::now() : Clock::time_point();
    arguments = step.launch.arguments;
    for (const auto& [argument, source] : step.launch.patches) arguments[argument] += values[source];
    if (step.code) {
      backend.parallel_for(step.code->entry, arguments.data(), step.launch.tasks, step.launch.threads);
    } else {
      std::vector<const std::byte*> operands;
      for (const int64_t address : std::span(arguments).first(arguments.size() - 1)) {
        operands.push_back(reinterpret_cast<std::byte*>(address));
      }
      evaluate_node(step.evaluated, step.evaluated.size() - 1, operands,
                    reinterpret_cast<std::byte*>(arguments.back()));
    }
    if (!job.report) continue;
    const std::chrono::duration<double> elapsed = Clock::now() - start;
    LaunchRecord& record = job.report->emplace_back(step.summary);
    record.site = job.sites[step.origin];
    record.seconds = elapsed.count();
  }
}

}  // namespace rl
