#include "backends/cpu/attention_schedule.h"

#include <bit>
#include <utility>

#include "backends/cpu/tile_shapes.h"
#include "graph/attention.h"

namespace rl {

Schedule schedule_attention(const Graph& graph, const std::vector<Home>& homes, NodeId id, const Target& target) {
  using enum AttentionPass::Operand;
  const Node& node = graph[id];
  const auto pass = node.get<AttentionPass>();
  const bool owns_keys = pass.kind == AttentionPass::KeyAndValueGradient;
  const size_t query_axis = node.shape.size() - 2;
  const Dims& keys = graph[node.operands[kKey]].shape;

  Schedule schedule;
  for (size_t axis = 0; axis < query_axis; ++axis) schedule.axes.push_back({Schedule::kBatch, node.shape[axis], {}});
  const int64_t queries = graph[node.operands[kQuery]].shape[query_axis];
  schedule.axes.push_back({owns_keys ? Schedule::kInner : Schedule::kOuter, queries, {}});
  schedule.axes.push_back({owns_keys ? Schedule::kOuter : Schedule::kInner, keys[query_axis], {}});

  Kernel& kernel = schedule.kernel;
  NodeIds arrays = node.operands;
  arrays.push_back(id);
  for (size_t place = 0; place < arrays.size(); ++place) {
    IndexMap map = graph.map_of(arrays[place]);
    map.strides.resize(query_axis + 2);
    const bool is_by_key = place == kKey || place == kValue || (owns_keys && place + 1 == arrays.size());
    map.strides.back() = is_by_key ? std::exchange(map.strides[query_axis], 0) : 0;
    for (size_t axis = 0; axis < schedule.axes.size(); ++axis) schedule.axes[axis].strides.push_back(map.strides[axis]);
    schedule.places.push_back({homes[graph.base_of(arrays[place])].buffer, size_of(node.dtype), map.offset});
    kernel.accesses.push_back({Kernel::Step::Any, true});
  }

  kernel.lanes = target.lanes(node.dtype);
  kernel.outer_rank = static_cast<int>(schedule.axes.size());
  kernel.terms = {{Prim::Attention, node.dtype}};
  kernel.stores = {{0, static_cast<int>(node.operands.size())}};
  const auto needed = static_cast<uint64_t>(ceil_div(node.shape[query_axis], kernel.lanes));
  const auto vectors = static_cast<int>(std::min<uint64_t>(std::bit_ceil(needed), target.vector_registers / 8));
  const size_t bias = pass.bias_operand();
  kernel.form = AttentionForm{
      pass,
      node.operands.size() == bias                   ? AttentionForm::kNoBias
      : schedule.axes[query_axis].strides[bias] == 0 ? AttentionForm::kBiasByKey
                                                     : AttentionForm::kBiasByPair,
      keys.back(),
      graph[node.operands[kValue]].shape.back(),
      max_tile_rows(target, vectors),
      vectors,
      pass.kind == AttentionPass::Forward && !pass.keeps_statistics &&
          AttentionOperands::is_short(graph[node.operands[kQuery]].shape, graph[node.operands[kValue]].shape)};
  return schedule;
}

}  // namespace rl
