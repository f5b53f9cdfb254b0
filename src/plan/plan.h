#pragma once

#include "kernels/backend.h"
#include "plan/sources.h"

namespace rl {

// The launches that compute a graph, and any graph that differs from it only in its scalars and in where its inputs
// lie. It does not change once it is made, so threads may share it.
class Plan {
 public:
  Plan(const Job& job, Backend& backend, ConstantFolder& folder, bool fix_scalars);

  // False if a scalar that was folded into a constant has changed.
  bool fits(const Graph& graph) const;
  // Once one of these has ended, it cannot be asked for again.
  std::span<const void* const> constant_lives() const { return constant_lives_; }
  int threads() const { return threads_; }
  size_t step_count() const { return steps_.size(); }
  void run(const Job& job, Backend& backend) const;

 private:
  struct Step {
    std::shared_ptr<const CompiledKernel> code = nullptr;
    std::shared_ptr<const Pipeline> pipeline = nullptr;
    // With neither, the plain evaluator runs the last node of this graph on the addresses among the arguments.
    Graph evaluated = {};
    NodeId origin = kNoNode;
    LaunchRecord summary = {};
  };

  void compile(std::span<Launch> launches, Backend& backend);
  void join_arguments(std::span<const Launch> launches);
  void run_step(size_t index, const Work& work, const Job& job, Backend& backend) const;

  int threads_;
  std::vector<Step> steps_;
  std::vector<Work> work_;  // with no addresses in the arguments yet
  std::vector<int64_t> arguments_;
  std::vector<Launch::Patch> patches_;  // they name sources
  Sources sources_;
  int64_t scratch_bytes_ = 0;  // for each thread; its address is one more source
  std::vector<ConstantFolder::Result> constants_;
  std::vector<ConstantFolder::Result> verdicts_;  // held so that plans for other shapes find them
  std::vector<const void*> constant_lives_;
  std::vector<std::pair<NodeId, int64_t>> fixed_scalars_;
};

}  // namespace rl
