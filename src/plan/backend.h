#pragma once

#include <functional>
#include <memory>

#include "graph/executor.h"
#include "plan/plan_costs.h"

// What the planner asks of a device. The planner rewrites a graph, folds its constants and fuses its nodes. The device
// says how products are laid out, and turns the fused groups into launches of its own.
namespace rl {

class PlanBuilder;
struct Fusion;
struct Draft;

// The launches of one plan. It does not change once it is made, so threads may share it.
class Executable {
 public:
  virtual ~Executable() = default;

  virtual size_t launch_count() const = 0;
  // False if it would not be scheduled so for this job, as when the number of threads has changed.
  virtual bool is_current(const Job& job) const = 0;
  // As a Runnable says it.
  virtual bool has_fixed_memory() const { return false; }
  // `constants` are the addresses of the plan's folded constants.
  virtual void run(const Job& job, std::span<std::byte* const> constants) const = 0;
};

// A device with its settings fixed, for making one plan.
class Scheduler {
 public:
  virtual ~Scheduler() = default;

  // All that its choices depend on besides the graph. It is a part of a plan's key.
  virtual Dims settings() const = 0;
  virtual const PlanCosts& costs() const = 0;
  // Rewrites that only this device wants, before the graph is lowered. Says whether it has changed the graph.
  virtual bool rewrite(Draft& /*draft*/) const { return false; }
  // For a MatMul, a Conv or a VendorCall, whose operands are in the builder already, adds nodes that the device can
  // run. `uses` is the number of products that share a MatMul's right operand.
  virtual NodeId lower_product(PlanBuilder& builder, const Node& node, int64_t uses) const = 0;
  // Reduces the axes after the kept ones. kNoNode leaves that to PlanBuilder::reduction.
  virtual NodeId lower_reduction(PlanBuilder& /*builder*/, Prim /*prim*/, NodeId /*source*/,
                                 size_t /*kept_axes*/) const {
    return kNoNode;
  }
  // It can report its launches only if the job asks for that. If `listing` is given, it gets the launches as text.
  virtual std::unique_ptr<const Executable> schedule(const Job& job, const Draft& draft, const Fusion& fusion,
                                                     std::string* listing) const = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual Device device() const = 0;
  virtual std::unique_ptr<Scheduler> scheduler(const Job& job) = 0;
  // For what one stage of a job hands on to the next.
  virtual Ref<Buffer> allocate_between_stages(int64_t bytes) { return Buffer::allocate(bytes); }
  // Calls work(i) for each i on the host's threads, and raises the first error afterwards.
  virtual void share_out(size_t count, const std::function<void(size_t)>& work) = 0;
};

}  // namespace rl
