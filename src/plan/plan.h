#pragma once

#include "graph/executor.h"
#include "kernels/backend.h"
#include "plan/constants.h"
#include "plan/launch.h"

namespace rl {

// The launches that compute a graph, and any graph that differs from it only in its scalars and in where its inputs
// lie. It does not change once it is made, so threads may share it.
class Plan {
 public:
  Plan(const Job& job, Backend& backend, ConstantFolder& folder, bool fix_scalars);

  // False if a scalar that was folded into a constant has changed.
  bool fits(const Graph& graph) const;
  // Whether a constant that it was made for has gone, so that it cannot be asked for again.
  bool is_stale() const;
  size_t step_count() const { return steps_.size(); }
  void run(const Job& job, Backend& backend) const;

 private:
  // What a node's buffer, or a Scalar's bits, are in one run.
  struct Source {
    enum class Kind : uint8_t { Arena, Output, Slot, Input, Scalar, Fixed };

    Kind kind;
    int64_t index = 0;  // of the output, the slot or the recorded node
    int64_t offset = 0;
  };
  struct Step {
    Launch launch;  // its patches name sources
    std::shared_ptr<const CompiledKernel> code = nullptr;
    // With no code, the plain evaluator runs the last node of this graph on the addresses among the arguments.
    Graph evaluated = {};
    NodeId origin = kNoNode;
    LaunchRecord summary = {};
  };

  void assign_sources(const Graph& graph, const std::vector<Home>& homes);
  static int64_t resolve(const Source& source, const Job& job, const Buffer& arena);

  std::vector<Step> steps_;
  std::vector<Source> sources_;
  int64_t arena_bytes_ = 0;
  std::vector<ConstantFolder::Result> constants_;
  std::vector<std::weak_ptr<const void>> constant_lives_;
  std::vector<std::pair<NodeId, int64_t>> fixed_scalars_;
};

}  // namespace rl
