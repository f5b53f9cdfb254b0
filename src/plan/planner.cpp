#include "plan/planner.h"

#include "base/cancellation.h"
#include "base/inlining.h"
#include "base/words.h"
#include "graph/tensor.h"
#include "plan/passes/passes.h"

namespace rl {
namespace {

constexpr size_t kMostPlans = 1024;
constexpr size_t kMostSteps = 1 << 16;
constexpr size_t kMostSightings = 4096;

// Leaves out what a plan takes as arguments: the bits of a Scalar, and where an Input starts.
RL_FLATTEN Digest key_of(const Graph& graph, const Dims& settings, bool dumps, bool reports) {
  thread_local std::vector<int64_t> reused;
  std::vector<int64_t>& words = reused;
  // A plan that was made before dumping began has left no files, and only one for a report describes its launches.
  words.assign({dumps, reports, graph.size(), std::ssize(graph.outputs)});
  words.insert(words.end(), settings.begin(), settings.end());
  const auto add = [&](const auto&... parts) {
    (for_each_word(parts, [&](int64_t word) { words.push_back(word); }), ...);
  };
  for (const Node& node : graph.nodes) {
    if (node.prim == Prim::Scalar && !is_nan_fill(node)) {
      add(node.prim, node.dtype, node.shape, NodeIds(), Attributes());
    } else if (node.is_varying_input()) {
      InputRange range = node.input();
      range.first = 0;
      add(node.prim, node.dtype, node.shape, NodeIds(), Attributes(range));
    } else {
      add(node);
    }
  }
  words.push_back(std::ssize(graph.spare_slots));
  words.insert(words.end(), graph.spare_slots.begin(), graph.spare_slots.end());
  words.insert(words.end(), graph.outputs.begin(), graph.outputs.end());
  words.insert(words.end(), graph.writes.begin(), graph.writes.end());
  return digest_of(words);
}

bool is_tiny(const Graph& graph, const PlanCosts& costs) {
  double work = 0;
  for (const Node& node : graph.nodes) {
    double each = node.prim == Prim::Input ? 0 : 1;
    if (node.prim == Prim::MatMul) each = static_cast<double>(graph[node.operands[0]].shape.back());
    if (node.prim == Prim::Conv) {
      each = static_cast<double>(graph[node.operands[1]].count()) / static_cast<double>(node.shape[1]);
    }
    work += each * static_cast<double>(node.count());
  }
  return work <= static_cast<double>(costs.tiny_work);
}

// Whether the evaluator gives the same bits as a kernel does. Kernels add in another order, and have functions of their
// own.
bool is_exact(const Graph& graph, const Node& node) {
  if (node.operands.empty() || !is_floating(graph[node.operands[0]].dtype)) return true;
  if (kind_of(node.prim) == PrimKind::RealMath) return node.prim != Prim::Fma && node.prim <= Prim::Sqrt;
  return !is_reduction(node.prim) && node.prim != Prim::Pow && node.prim != Prim::MatMul && node.prim != Prim::Conv &&
         node.prim != Prim::Attention;
}

// Such a graph may never come again, and nobody can tell that it had no plan.
bool may_skip_planning(const Graph& graph, const PlanCosts& costs) {
  return is_tiny(graph, costs) &&
         std::ranges::all_of(graph.nodes, [&](const Node& node) { return is_exact(graph, node); });
}

}  // namespace

void Planner::drop(std::list<Entry>::iterator entry) {
  steps_held_ -= entry->second->step_count();
  for (const void* life : entry->second->constant_lives()) {
    if (const auto count = readers_.find(life); count != readers_.end() && --count->second == 0) readers_.erase(count);
  }
  places_.erase(entry->first);
  plans_.erase(entry);
}

// A plan holds packed weights, which must not outlive their module.
void Planner::drop_plans_for(const void* constant_life) {
  const std::lock_guard lock(mutex_);
  for (auto entry = plans_.begin(); entry != plans_.end() && readers_.contains(constant_life);) {
    if (const auto here = entry++; std::ranges::count(here->second->constant_lives(), constant_life) > 0) drop(here);
  }
}

std::shared_ptr<const Plan> Planner::find(const Digest& key) {
  const std::lock_guard lock(mutex_);
  const auto place = places_.find(key);
  if (place == places_.end()) return nullptr;
  plans_.splice(plans_.begin(), plans_, place->second);
  return place->second->second;
}

bool Planner::is_first_sight(const Digest& key) {
  const std::lock_guard lock(mutex_);
  if (seen_once_.size() >= kMostSightings) seen_once_.clear();
  return seen_once_.insert(key).second;
}

void Planner::keep(const Digest& key, std::shared_ptr<const Plan> plan) {
  const std::lock_guard lock(mutex_);
  if (const auto place = places_.find(key); place != places_.end()) drop(place->second);
  steps_held_ += plan->step_count();
  for (const void* life : plan->constant_lives()) ++readers_[life];
  plans_.emplace_front(key, std::move(plan));
  places_[key] = plans_.begin();
  while (plans_.size() > kMostPlans || (steps_held_ > kMostSteps && plans_.size() > 1)) drop(std::prev(plans_.end()));
}

// A scalar that has changed once will change again, so another plan takes it as an argument. The earlier one stays,
// since it rounds in its own way, and its scalars may come back.
std::shared_ptr<const Plan> Planner::fitting(std::shared_ptr<const Plan> plan, Digest key, const Job& job,
                                             const Scheduler& device) {
  std::vector<NodeId> changed;
  while (plan) {
    const std::vector<NodeId> misfits = plan->misfits(job.graph);
    if (misfits.empty()) return plan;
    changed = plan->varying_scalars;
    changed.insert(changed.end(), misfits.begin(), misfits.end());
    key = digest_of(std::vector{static_cast<int64_t>(key.low), static_cast<int64_t>(key.high)});
    plan = find(key);
  }
  // Otherwise a short deadline could keep every call from getting a plan.
  const CancellationScope shield(nullptr);
  plan = std::make_shared<Plan>(job, backend_, device, folder_, std::move(changed));
  keep(key, plan);
  return plan;
}

void Planner::run(const Job& job, bool is_stage) {
  if (const auto* known = job.plan ? static_cast<const Runnable*>(job.plan->get()) : nullptr;
      known && known->is_current(job)) {
    known->run(job);
    return;
  }
  const std::unique_ptr<Scheduler> device = backend_.scheduler(job);
  const Digest key = key_of(job.graph, device->settings(), job.options.dumps(), job.report != nullptr);
  std::shared_ptr<const Plan> plan = find(key);
  if (!plan && !job.report && !job.options.dumps()) {
    if (backend_.device() == Device::Cpu && may_skip_planning(job.graph, device->costs()) && is_first_sight(key)) {
      plain_evaluator().run(job);
      return;
    }
    if (!is_stage && stager_.run(job, device->costs())) return;
  }
  const std::shared_ptr<const Runnable> chosen = fitting(std::move(plan), key, job, *device);
  if (job.plan) *job.plan = chosen;
  chosen->run(job);
}

}  // namespace rl
