#pragma once

#include "plan/backend.h"
#include "plan/constants.h"

namespace rl {

// The way to compute a graph, and any graph that differs from it only in its scalars and in where its inputs lie. It
// does not change once it is made, so threads may share it.
class Plan final : public Runnable {
 public:
  Plan(const Job& job, Backend& backend, const Scheduler& device, ConstantFolder& folder,
       std::vector<NodeId> varying = {});

  // The scalars that were folded into constants, and have changed.
  std::vector<NodeId> misfits(const Graph& graph) const;
  // Once one of these has ended, it cannot be asked for again.
  std::span<const void* const> constant_lives() const { return constant_lives_; }
  bool is_current(const Job& job) const override { return executable_->is_current(job); }
  bool has_fixed_memory() const override { return executable_->has_fixed_memory(); }
  size_t step_count() const { return executable_->launch_count(); }
  void run(const Job& job) const override { executable_->run(job, constant_addresses_); }

  const std::vector<NodeId> varying_scalars;  // which stay arguments, even if they meet only constants

 private:
  std::vector<ConstantFolder::Result> constants_;
  std::vector<std::byte*> constant_addresses_;
  std::vector<ConstantFolder::Result> verdicts_;  // held so that plans for other shapes find them
  std::vector<const void*> constant_lives_;
  std::vector<std::pair<NodeId, int64_t>> fixed_scalars_;
  std::unique_ptr<const Executable> executable_;  // last, so that it can wait for its work before the constants go
};

// In all the graphs that this process has made a plan for.
int64_t nodes_planned();

}  // namespace rl
