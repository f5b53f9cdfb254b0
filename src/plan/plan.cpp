// The steps of planning, in order. For relu(x @ w.t() + b) with constant weights:
//
//   rewrite   the MatMul becomes a Contract whose right operand is a packed copy of w
//   fold      that copy is computed, once
//   fuse      the Contract, the Add and the Max form one group, which stores only its result
//   schedule  the device makes the group one launch, and places the temporaries
#include "plan/plan.h"

#include "base/os/settings.h"
#include "base/text.h"
#include "plan/early_release.h"

namespace rl {
namespace {

void dump_plan(const Graph& recorded, const Graph& rewritten, std::string_view launches) {
  static std::atomic<int> count{0};
  const int number = count++;
  dump(format("plan{}_00_recorded.graph", number), to_text(recorded));
  dump(format("plan{}_01_rewritten.graph", number), to_text(rewritten));
  dump(format("plan{}_02_scheduled.launches", number), launches);
}

}  // namespace

Plan::Plan(const Job& job, Backend& backend, const Scheduler& device, ConstantFolder& folder, bool fix_scalars) {
  Rewritten rewritten =
      rewrite(job.graph, device, fix_scalars, [&](const Graph& graph, NodeId constant, DataTest test) {
        verdicts_.push_back(folder.judge(graph, constant, test, job, backend));
        return *(*verdicts_.back())->data() != std::byte{0};
      });
  for (const NodeId id : rewritten.fixed_scalars) fixed_scalars_.emplace_back(id, job.graph[id].value);

  constants_ = folder.fold(rewritten, job, backend);
  for (const ConstantFolder::Result& constant : constants_) constant_addresses_.push_back((*constant)->data());
  for (const Node& node : job.graph.nodes) {
    if (node.prim == Prim::Input && node.input_constant_id() != 0) {
      constant_lives_.push_back(std::atomic_load(job.constant_lives[node.input_slot()]).get());
    }
  }

  Fusion fusion = fuse(rewritten.graph);
  hasten_releases(rewritten.graph, fusion);

  std::string listing;
  executable_ = device.schedule(job.graph, rewritten, fusion, dumping() ? &listing : nullptr);
  if (!listing.empty()) dump_plan(job.graph, rewritten.graph, listing);
}

bool Plan::fits(const Graph& graph) const {
  return std::ranges::all_of(fixed_scalars_,
                             [&](const auto& scalar) { return graph[scalar.first].value == scalar.second; });
}

}  // namespace rl
