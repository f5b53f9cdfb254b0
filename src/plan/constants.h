#pragma once

#include <mutex>
#include <unordered_map>

#include "base/hash.h"
#include "graph/executor.h"
#include "plan/backend.h"
#include "plan/builder.h"

namespace rl {

// Computes what depends on constants alone: folded scales, packed weights. Plans for different shapes share a result
// for as long as one of them holds it.
class ConstantFolder {
 public:
  using Result = std::shared_ptr<const Ref<Buffer>>;

  // The data of each wanted node, on the device. `is_read` says which nodes each run of the plan will still read.
  std::vector<Result> fold(const Draft& draft, std::span<const NodeId> wanted, const std::vector<bool>& is_read,
                           const Job& job, Backend& backend);
  // One bool: the answer for a constant node in row-major memory. It too is shared while a plan holds it.
  Result judge(const Graph& graph, NodeId constant, DataTest test, const Job& job, Backend& backend);

 private:
  std::mutex mutex_;
  std::unordered_map<Digest, std::weak_ptr<const Ref<Buffer>>> known_;
};

}  // namespace rl
