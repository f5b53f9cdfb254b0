#pragma once

#include <functional>
#include <mutex>
#include <unordered_map>

#include "base/hash.h"
#include "graph/executor.h"
#include "plan/plan_costs.h"

namespace rl {

class Backend;

// Spares the planning of a large graph that keeps coming with new sizes in a few of its nodes, as each token's does
// when text is generated. Those nodes are cut out as stages of their own:
//
//   norm, projections | attention over n keys | projection, MLP, norm, projections | attention over n keys | ...
//
// The stages with weights then find their plans again, and the others are small, and share one plan for each n.
class Stager {
 public:
  Stager(Backend& backend, std::function<void(const Job&)> run_stage)
      : backend_(backend), run_stage_(std::move(run_stage)) {}

  // For a job that has no plan. False, with nothing done, if it had better get one.
  bool run(const Job& job, const PlanCosts& costs);

 private:
  // Of the graphs that differ only in their nodes' sizes and attributes.
  struct History {
    std::vector<uint64_t> hashes;  // of each node in the first
    std::vector<bool> varies;
    int sightings = 0;
  };

  // Empty until the graph has come often enough.
  std::vector<bool> find_varying(const Graph& graph);

  Backend& backend_;
  std::function<void(const Job&)> run_stage_;
  std::mutex mutex_;
  std::unordered_map<Digest, History> histories_;
};

}  // namespace rl
