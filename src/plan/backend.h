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
  // False once it would no longer be scheduled so, as when the number of threads has changed.
  virtual bool is_current() const = 0;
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
  // These add nodes that the device has kernels for. `uses` is the number of products that share `right`, and the
  // operands of `conv` are in the builder already.
  virtual NodeId lower_matmul(PlanBuilder& builder, NodeId left, NodeId right, int64_t uses) const = 0;
  virtual NodeId lower_convolution(PlanBuilder& builder, const Node& conv) const = 0;
  // It can report its launches only if the job asks for that. If `listing` is given, it gets the launches as text.
  virtual std::unique_ptr<const Executable> schedule(const Job& job, const Draft& draft, const Fusion& fusion,
                                                     std::string* listing) const = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual Device device() const = 0;
  virtual Ref<Buffer> allocate(int64_t bytes) = 0;
  // The same bytes on the device. Constants are folded on the CPU, and then come through here.
  virtual Ref<Buffer> upload(Ref<Buffer> on_cpu) = 0;
  virtual std::unique_ptr<Scheduler> scheduler(const Options& options) = 0;
  // Calls work(i) for each i on the host's threads, and raises the first error afterwards.
  virtual void share_out(size_t count, const std::function<void(size_t)>& work) = 0;
};

}  // namespace rl
