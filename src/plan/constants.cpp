#include "plan/constants.h"

#include "plan/folding.h"

namespace rl {
namespace {

// Of what each constant node computes, wherever in a graph it stands.
std::vector<Digest> digests_of(const Graph& graph, const std::vector<bool>& is_constant) {
  std::vector<Digest> digests(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!is_constant[id] && node.prim != Prim::Literal) continue;
    std::vector<int64_t> words{static_cast<int64_t>(node.prim), static_cast<int64_t>(node.dtype), node.value,
                               std::ssize(node.shape), std::ssize(node.operands)};
    words.insert(words.end(), node.shape.begin(), node.shape.end());
    words.insert(words.end(), node.params.begin() + (node.prim == Prim::Input), node.params.end());
    for (const NodeId operand : node.operands) {
      words.insert(words.end(),
                   {static_cast<int64_t>(digests[operand].low), static_cast<int64_t>(digests[operand].high)});
    }
    digests[id] = digest_of(words);
  }
  return digests;
}

// Whether each node is read by one that is not constant.
std::vector<bool> read_at_run_time(const Rewritten& rewritten) {
  const Graph& graph = rewritten.graph;
  std::vector<bool> is_read(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId operand : graph[id].operands) {
      // A Winograd transform seldom needs its plain weights, so they may leave memory.
      if (graph[id].prim == Prim::Winograd && graph[operand].prim == Prim::Input) continue;
      is_read[graph.base_of(operand)] = is_read[graph.base_of(operand)] || !rewritten.constant[id];
    }
  }
  return is_read;
}

// The computed constants that the rest of the graph reads.
std::vector<NodeId> frontier_of(const Rewritten& rewritten, const std::vector<bool>& is_read) {
  const Graph& graph = rewritten.graph;
  std::vector<NodeId> frontier;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (is_read[id] && rewritten.constant[id] && graph[id].prim != Prim::Input) frontier.push_back(id);
  }
  return frontier;
}

}  // namespace

ConstantFolder::Result ConstantFolder::judge(const Graph& graph, NodeId constant, DataTest test, const Job& job,
                                             Backend& backend) {
  std::vector<bool> is_needed(graph.size());
  is_needed[constant] = true;
  for (NodeId id = constant; id >= 0; --id) {
    for (const NodeId operand : graph[id].operands) is_needed[operand] = is_needed[operand] || is_needed[id];
  }
  const Digest data = digests_of(graph, is_needed)[constant];
  const Digest key = digest_of(
      std::vector{static_cast<int64_t>(data.low), static_cast<int64_t>(data.high), reinterpret_cast<int64_t>(test)});
  const std::lock_guard lock(mutex_);
  if (Result known = known_[key].lock()) return known;

  const Node& node = graph[constant];
  Ref<Buffer> computed;
  if (node.prim != Prim::Input) computed = compute_constants(graph, {&constant, 1}, is_needed, job, backend)[0];
  const std::byte* first =
      computed ? computed->data() : job.slots[node.input_slot()] + node.value * size_of(node.dtype);
  Result verdict = std::make_shared<Ref<Buffer>>(Buffer::allocate(1));
  *(*verdict)->data() = std::byte{test(first, node.shape)};
  known_[key] = verdict;
  return verdict;
}

std::vector<ConstantFolder::Result> ConstantFolder::fold(Rewritten& rewritten, const Job& job, Backend& backend) {
  const std::vector<bool> is_read = read_at_run_time(rewritten);
  const std::vector<NodeId> frontier = frontier_of(rewritten, is_read);
  if (frontier.empty()) return {};
  const std::vector<Digest> digests = digests_of(rewritten.graph, rewritten.constant);
  std::vector<Result> results;
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
    std::unordered_map<Digest, Result> found;
    std::vector<NodeId> missing;
    for (const NodeId id : frontier) {
      const auto [entry, is_new] = found.try_emplace(digests[id], known_[digests[id]].lock());
      if (is_new && !entry->second) missing.push_back(id);
    }
    const std::vector<Ref<Buffer>> computed = compute_constants(rewritten.graph, missing, is_read, job, backend);
    for (size_t i = 0; i < missing.size(); ++i) {
      known_[digests[missing[i]]] = found[digests[missing[i]]] = std::make_shared<Ref<Buffer>>(computed[i]);
    }
    for (const NodeId id : frontier) results.push_back(found[digests[id]]);
  }

  Graph& graph = rewritten.graph;
  for (size_t i = 0; i < frontier.size(); ++i) {
    Node& node = graph.nodes[frontier[i]];
    node = {Prim::Input, node.dtype, node.shape, {}, {0, 0, -1, -1 - static_cast<int64_t>(i)}};
  }
  const std::vector<NodeId> former = graph.remove_dead_nodes();
  for (size_t id = 0; id < former.size(); ++id) {
    rewritten.origins[id] = rewritten.origins[former[id]];
    rewritten.constant[id] = rewritten.constant[former[id]];
  }
  return results;
}

}  // namespace rl
