#pragma once

#include "plan/backend.h"
#include "plan/constants.h"

namespace rl {

// The way to compute a graph, and any graph that differs from it only in its scalars and in where its inputs lie. It
// does not change once it is made, so threads may share it.
class Plan {
 public:
  Plan(const Job& job, Backend& backend, const Scheduler& device, ConstantFolder& folder, bool fix_scalars);

  // False if a scalar that was folded into a constant has changed.
  bool fits(const Graph& graph) const;
  // Once one of these has ended, it cannot be asked for again.
  std::span<const void* const> constant_lives() const { return constant_lives_; }
  bool is_current(const Job& job) const { return executable_->is_current(job); }
  size_t step_count() const { return executable_->launch_count(); }
  void run(const Job& job) const { executable_->run(job, constant_addresses_); }

 private:
  std::vector<ConstantFolder::Result> constants_;
  std::vector<std::byte*> constant_addresses_;
  std::vector<ConstantFolder::Result> verdicts_;  // held so that plans for other shapes find them
  std::vector<const void*> constant_lives_;
  std::vector<std::pair<NodeId, int64_t>> fixed_scalars_;
  std::unique_ptr<const Executable> executable_;  // last, so that it can wait for its work before the constants go
};

}  // namespace rl
