#pragma once

#include <mutex>
#include <unordered_map>

#include "base/hash.h"
#include "graph/executor.h"
#include "plan/backend.h"
#include "plan/rewrite.h"

namespace rl {

// Computes what depends on constants alone: folded scales, packed weights. Plans for different shapes share a result
// for as long as one of them holds it.
class ConstantFolder {
 public:
  using Result = std::shared_ptr<const Ref<Buffer>>;

  // Replaces each such node by an Input whose last param is -1 minus the place of its data among the results.
  std::vector<Result> fold(Rewritten& rewritten, const Job& job, Backend& backend);
  // One bool: the answer for a constant node in row-major memory. It too is shared while a plan holds it.
  Result judge(const Graph& graph, NodeId constant, DataTest test, const Job& job, Backend& backend);

 private:
  std::mutex mutex_;
  std::unordered_map<Digest, std::weak_ptr<const Ref<Buffer>>> known_;
};

}  // namespace rl
