// The steps of planning, in order. For relu(x @ w.t() + b) with constant weights:
//
//   passes    the MatMul becomes a Contract whose right operand is a packed copy of w, which is computed once
//   fuse      the Contract, the Add and the Max form one group, which stores only its result
//   schedule  the device makes the group one launch, and places the temporaries
#include "plan/plan.h"

#include "base/text.h"
#include "plan/early_release.h"
#include "plan/passes/passes.h"

namespace rl {
namespace {

std::atomic<int64_t> planned_count{0};

}  // namespace

int64_t nodes_planned() { return planned_count; }

Plan::Plan(const Job& job, Backend& backend, const Scheduler& device, ConstantFolder& folder,
           std::vector<NodeId> varying)
    : varying_scalars(std::move(varying)) {
  static std::atomic<int> dumped{0};
  planned_count += job.graph.size();
  const std::string dump_prefix = job.options.dumps() ? format("plan{}", dumped++) : "";
  PassContext context{job, backend, device, folder, varying_scalars};
  const Draft draft = run_passes(context, dump_prefix);
  for (const NodeId id : draft.fixed_scalars) fixed_scalars_.emplace_back(id, job.graph[id].get<Fill>().bits);
  constants_ = std::move(context.constants);
  verdicts_ = std::move(context.verdicts);
  for (const ConstantFolder::Result& constant : constants_) constant_addresses_.push_back((*constant)->data());
  for (const Node& node : job.graph.nodes) {
    if (node.is_constant_input()) {
      constant_lives_.push_back(std::atomic_load(job.constant_lives[node.input().slot]).get());
    }
  }

  Fusion fusion = fuse(draft.graph, device.costs());
  hasten_releases(draft.graph, device.costs(), fusion);

  std::string listing;
  executable_ = device.schedule(job, draft, fusion, job.options.dumps() ? &listing : nullptr);
  if (job.options.dumps()) job.options.dump(dump_prefix + "_scheduled.launches", listing);
}

std::vector<NodeId> Plan::misfits(const Graph& graph) const {
  std::vector<NodeId> changed;
  for (const auto& [id, bits] : fixed_scalars_) {
    if (graph[id].get<Fill>().bits != bits) changed.push_back(id);
  }
  return changed;
}

}  // namespace rl
