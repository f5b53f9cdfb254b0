#pragma once

#include <mutex>
#include <unordered_map>

#include "base/hash.h"
#include "plan/backend.h"

namespace rl {

// The code of the kernels that some plan holds, by the digests of their descriptions. It spares generating their nests
// again.
template <class Code>
class KernelCache {
 public:
  using Handle = std::shared_ptr<const Code>;

  // One result for each kernel. The back end's threads share out the calls of `compile` for those that are missing.
  template <class Kernel, class Compile>
  std::vector<Handle> find_or_compile(std::span<const Kernel> kernels, bool reuses, Backend& backend,
                                      const Compile& compile) {
    std::vector<Handle> results(kernels.size());
    std::vector<Digest> digests;
    digests.reserve(kernels.size());
    std::unordered_map<Digest, size_t> first_use;  // of those that are missing
    std::vector<size_t> missing;
    std::unique_lock lock(mutex_);
    for (size_t i = 0; i < kernels.size(); ++i) {
      const auto known = known_.find(digests.emplace_back(kernels[i].digest()));
      if (reuses && known != known_.end()) results[i] = known->second.lock();
      if (!results[i] && first_use.try_emplace(digests[i], i).second) missing.push_back(i);
    }
    if (missing.empty()) return results;
    lock.unlock();
    backend.share_out(missing.size(), [&](size_t i) { results[missing[i]] = compile(kernels[missing[i]]); });
    lock.lock();
    for (const size_t i : missing) {
      known_[digests[i]] = results[i];
      if (known_.size() % kSweepEvery == 0) {
        std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
      }
    }
    for (size_t i = 0; i < kernels.size(); ++i) {
      if (!results[i]) results[i] = results[first_use[digests[i]]];
    }
    return results;
  }

 private:
  static constexpr size_t kSweepEvery = 1024;

  std::mutex mutex_;
  std::unordered_map<Digest, std::weak_ptr<const Code>> known_;
};

}  // namespace rl
