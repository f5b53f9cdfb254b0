#include "plan/constants.h"

#include "base/words.h"
#include "plan/folding.h"

namespace rl {
namespace {

// Of what each constant node computes, wherever in a graph it stands.
std::vector<Digest> digests_of(const Graph& graph, const std::vector<bool>& is_constant) {
  std::vector<Digest> digests(graph.size());
  std::vector<int64_t> words;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!is_constant[id] && node.prim != Prim::Literal) continue;
    Node alone{node.prim, node.dtype, node.shape, {}, node.attributes};
    if (auto* input = std::get_if<InputRange>(&alone.attributes)) input->slot = 0;
    words.clear();
    for_each_word(alone, [&](int64_t word) { words.push_back(word); });
    for (const NodeId operand : node.operands) {
      words.insert(words.end(),
                   {static_cast<int64_t>(digests[operand].low), static_cast<int64_t>(digests[operand].high)});
    }
    digests[id] = digest_of(words);
  }
  return digests;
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
  const std::byte* first = computed ? computed->data() : job.address_of(node);
  Result verdict = std::make_shared<Ref<Buffer>>(Buffer::allocate(1));
  *(*verdict)->data() = std::byte{test(first, node.shape)};
  known_[key] = verdict;
  return verdict;
}

std::vector<ConstantFolder::Result> ConstantFolder::fold(const Draft& draft, std::span<const NodeId> wanted,
                                                         const std::vector<bool>& is_read, const Job& job,
                                                         Backend& backend) {
  const std::vector<Digest> digests = digests_of(draft.graph, draft.constant);
  const std::lock_guard lock(mutex_);
  std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
  std::unordered_map<Digest, Result> found;
  std::vector<NodeId> missing;
  for (const NodeId id : wanted) {
    const auto [entry, is_new] = found.try_emplace(digests[id], known_[digests[id]].lock());
    if (is_new && !entry->second) missing.push_back(id);
  }
  const std::vector<Ref<Buffer>> computed = compute_constants(draft.graph, missing, is_read, job, backend);
  for (size_t i = 0; i < missing.size(); ++i) {
    const Digest& digest = digests[missing[i]];
    known_[digest] = found[digest] = std::make_shared<Ref<Buffer>>(computed[i]);
  }
  std::vector<Result> results;
  for (const NodeId id : wanted) results.push_back(found[digests[id]]);
  return results;
}

}  // namespace rl
