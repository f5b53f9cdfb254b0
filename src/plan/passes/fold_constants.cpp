// Computes what depends on constants alone, and puts an Input in its place. For x @ w.t() with a frozen w, that is the
// packed copy of w that lowering has asked for.
#include "plan/passes/passes.h"

namespace rl {
namespace {

// Whether each node is read by one that is not constant.
std::vector<bool> read_at_run_time(const Draft& draft) {
  const Graph& graph = draft.graph;
  std::vector<bool> is_read(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId operand : graph[id].operands) {
      // A Winograd transform seldom needs its plain weights, and a lookup needs few rows, so those may leave memory.
      if (graph[id].prim == Prim::Winograd && graph[operand].prim == Prim::Input) continue;
      if (graph[id].prim == Prim::Gather && graph[graph.base_of(operand)].prim == Prim::Input) continue;
      is_read[graph.base_of(operand)] = is_read[graph.base_of(operand)] || !draft.constant[id];
    }
  }
  return is_read;
}

}  // namespace

bool fold_constants(Draft& draft, PassContext& context) {
  Graph& graph = draft.graph;
  const std::vector<bool> is_read = read_at_run_time(draft);
  std::vector<NodeId> wanted;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (is_read[id] && draft.constant[id] && graph[id].prim != Prim::Input) wanted.push_back(id);
  }
  if (wanted.empty()) return false;
  context.constants = context.folder.fold(draft, wanted, is_read, context.job, context.backend);
  for (int i = 0; i < std::ssize(wanted); ++i) {
    Node& node = graph.nodes[wanted[i]];
    node = {Prim::Input, node.dtype, node.shape, {}, InputRange{.folded = i}};
  }
  draft.remove_dead_nodes();
  return true;
}

}  // namespace rl
