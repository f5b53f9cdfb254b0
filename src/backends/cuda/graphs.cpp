#include "backends/cuda/graphs.h"

#include <algorithm>

namespace rl::cuda {
namespace {

constexpr size_t kMostInstances = 8;
// With fewer, a graph that has to be updated saves nothing.
constexpr size_t kManySteps = 8;
constexpr size_t kMostRecent = 2 * kMostInstances;

bool differs(const Step& step, std::span<const int64_t> a, std::span<const int64_t> b) {
  return !std::ranges::equal(step.arguments_in(a), step.arguments_in(b));
}

// At another alignment a library picks other kernels, whose clusters of blocks an update does not carry over.
bool can_update(const Step& step, std::span<const int64_t> a, std::span<const int64_t> b, const Queue& queue) {
  if (!step.vendor || !differs(step, a, b)) return true;
  const auto are_alike = [](int64_t x, int64_t y) { return (x - y) % kWidestAccess == 0; };
  return queue.may_capture && std::ranges::equal(step.arguments_in(a), step.arguments_in(b), are_alike);
}

}  // namespace

// A library launches kernels of its own, which become a child graph.
Owned Graphs::capture(Step& step, std::span<const int64_t> arguments) {
  const std::lock_guard lock(context_.libraries);
  Handle stream = context_.capture_stream();
  Handle graph = nullptr;
  driver().cuStreamBeginCapture(stream, kRelaxedCapture);
  try {
    step.enqueue(context_, arguments, stream);
  } catch (const Error&) {
    if (driver().cuStreamEndCapture.attempt(stream, &graph) == 0) driver().cuGraphDestroy.attempt(graph);
    throw;
  }
  driver().cuStreamEndCapture(stream, &graph);
  return {graph, driver().cuGraphDestroy.attempt};
}

Graphs::Instance Graphs::build(std::span<Step> steps, std::span<const int64_t> arguments) {
  const Driver& api = driver();
  Owned graph = make_owned(api.cuGraphCreate, api.cuGraphDestroy, 0);
  std::vector<Handle> nodes(steps.size());
  // Steps share the arena, so each waits for the one before.
  for (size_t i = 0; i < steps.size(); ++i) {
    const Handle* before = i > 0 ? &nodes[i - 1] : nullptr;
    if (steps[i].vendor) {
      api.cuGraphAddChildGraphNode(&nodes[i], graph.get(), before, i > 0, capture(steps[i], arguments).get());
    } else {
      const KernelNode kernel = steps[i].node(context_, arguments);
      api.cuGraphAddKernelNode(&nodes[i], graph.get(), before, i > 0, &kernel);
    }
  }
  Owned executable = make_owned(api.cuGraphInstantiateWithFlags, api.cuGraphExecDestroy, graph.get(), 0);
  return {std::move(graph), std::move(executable), std::move(nodes), {arguments.begin(), arguments.end()}};
}

// Launches that are under way keep the arguments that they had.
void Graphs::update(Instance& instance, std::span<Step> steps, std::span<const int64_t> arguments) {
  for (size_t i = 0; i < steps.size(); ++i) {
    if (!differs(steps[i], instance.arguments, arguments)) continue;
    if (steps[i].vendor) {
      driver().cuGraphExecChildGraphNodeSetParams(instance.executable.get(), instance.nodes[i],
                                                  capture(steps[i], arguments).get());
    } else {
      const KernelNode kernel = steps[i].node(context_, arguments);
      driver().cuGraphExecKernelNodeSetParams(instance.executable.get(), instance.nodes[i], &kernel);
    }
  }
  instance.arguments.assign(arguments.begin(), arguments.end());
}

// The end, unless one has most of its steps right, since an update takes about as long as a launch.
std::list<Graphs::Instance>::iterator Graphs::nearest(std::span<const Step> steps, std::span<const int64_t> arguments,
                                                      const Queue& queue) {
  auto best = std::ranges::find_if(instances_,
                                   [&](const Instance& each) { return std::ranges::equal(each.arguments, arguments); });
  int64_t fewest_changes = best == instances_.end() ? std::ssize(steps) / 2 + 1 : 0;
  for (auto instance = instances_.begin(); instance != instances_.end() && fewest_changes > 0; ++instance) {
    const int64_t changes =
        std::ranges::count_if(steps, [&](const Step& step) { return differs(step, instance->arguments, arguments); });
    const auto is_stuck = [&](const Step& step) { return !can_update(step, instance->arguments, arguments, queue); };
    if (changes < fewest_changes && std::ranges::none_of(steps, is_stuck)) {
      std::tie(best, fewest_changes) = std::tie(instance, changes);
    }
  }
  return best;
}

bool Graphs::is_worth_building(size_t step_count, std::span<const int64_t> arguments, bool has_alternative) {
  const Digest digest = digest_of(std::vector(arguments.begin(), arguments.end()));
  const bool has_come_back = std::ranges::count(recent_, digest) > 0;
  recent_.push_back(digest);
  if (recent_.size() > kMostRecent) recent_.pop_front();
  if (has_come_back && instances_.size() < kMostInstances && patience_ < int64_t{1} << kMostInstances) return true;
  return !has_alternative && step_count >= kManySteps && ++misses_ > patience_;
}

bool Graphs::launch(std::span<Step> steps, std::span<const int64_t> arguments, const Queue& queue) {
  const auto best = nearest(steps, arguments, queue);
  const bool is_exact = best != instances_.end() && std::ranges::equal(best->arguments, arguments);
  const auto may_build = [&] {
    return queue.may_capture || std::ranges::none_of(steps, [](const Step& step) { return bool(step.vendor); });
  };
  const bool builds = !is_exact && may_build() && is_worth_building(steps.size(), arguments, best != instances_.end());
  if (!builds && best == instances_.end()) return false;
  if (!builds) instances_.splice(instances_.begin(), instances_, best);
  try {
    if (builds) {
      misses_ = 0;
      patience_ *= 2;
      instances_.push_front(build(steps, arguments));
      if (instances_.size() > kMostInstances) instances_.pop_back();
    } else if (!is_exact) {
      update(instances_.front(), steps, arguments);
    }
  } catch (const Error&) {
    // A library may launch what a graph cannot hold, or other kernels than before. A real fault will show again.
    if (!builds) instances_.pop_front();
    return false;
  }
  driver().cuGraphLaunch(instances_.front().executable.get(), queue.stream);
  return true;
}

}  // namespace rl::cuda
