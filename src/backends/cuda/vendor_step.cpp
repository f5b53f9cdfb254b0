#include "backends/cuda/vendor_step.h"

#include "base/words.h"

namespace rl::cuda {
namespace {

constexpr size_t kMostKept = 4096;

Digest key_of(const Graph& graph, const Node& node, const Dims& settings) {
  std::vector<int64_t> words;
  const auto add = [&](const auto&... parts) {
    (for_each_word(parts, [&](int64_t word) { words.push_back(word); }), ...);
  };
  add(settings, node.dtype, node.shape, node.get<VendorCall>());
  for (const NodeId id : node.operands) add(graph[id].dtype, graph[id].shape, graph.map_of(id).strides);
  return digest_of(words);
}

}  // namespace

Dims settings_of(const Queue& queue) {
  return {queue.allows_tf32_products, queue.allows_tf32_convolutions, queue.is_deterministic};
}

std::shared_ptr<VendorStep> VendorSteps::find_or_make(const Graph& graph, const Node& node, const Queue& queue) {
  const Digest key = key_of(graph, node, settings_of(queue));
  const std::lock_guard lock(context_.libraries);
  if (const auto known = steps_.find(key); known != steps_.end()) return known->second;
  if (steps_.size() >= kMostKept) steps_.clear();
  const VendorCall::Kind kind = node.get<VendorCall>().kind;
  const auto make = kind == VendorCall::Product    ? make_product
                    : kind < VendorCall::Attention ? make_convolution
                                                   : make_attention;
  return steps_.emplace(key, make(context_, graph, node, queue)).first->second;
}

bool VendorSteps::supports(const Graph& graph, const Node& node) {
  const Digest key = key_of(graph, node, {});
  const std::lock_guard lock(context_.libraries);
  if (answers_.size() >= kMostKept) answers_.clear();
  const auto [answer, is_new] = answers_.try_emplace(key, false);
  if (!is_new) return answer->second;
  const Context::Scope scope(context_);
  try {
    return answer->second = has_attention(context_, graph, node);
  } catch (const Error&) {
    // Attention has another way, which needs no cuDNN.
    return false;
  }
}

}  // namespace rl::cuda
