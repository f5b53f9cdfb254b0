#pragma once

#include <mutex>
#include <unordered_map>

#include "base/hash.h"
#include "graph/executor.h"
#include "kernels/backend.h"
#include "plan/rewrite.h"

namespace rl {

// Computes what depends on constants alone: folded scales, packed weights. Plans for different shapes share a result
// for as long as one of them holds it.
class ConstantFolder {
 public:
  using Result = std::shared_ptr<const Ref<Buffer>>;

  // Replaces each such node by an Input whose last param is -1 minus the place of its data among the results.
  std::vector<Result> fold(Rewritten& rewritten, const Job& job, Backend& backend);
  // One bool, for a node of float32 weights in row-major memory. It too is shared while a plan holds it.
  Result judge_for_winograd(const Graph& graph, NodeId weights, const Job& job, Backend& backend);

 private:
  std::mutex mutex_;
  std::unordered_map<Digest, std::weak_ptr<const Ref<Buffer>>> known_;
};

}  // namespace rl
