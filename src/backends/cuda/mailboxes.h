#pragma once

#include <set>

#include "backends/cuda/context.h"
#include "base/buffer.h"

namespace rl::cuda {

// Words of the host's memory that a kernel can store to. The host learns the result of an index check from one as soon
// as that kernel has run, and goes on while the GPU does the rest of the job.
class Mailboxes {
 public:
  explicit Mailboxes(Context& context) : context_(context) {}

  // Null if all are in use.
  Ref<Buffer> take();
  bool holds(const std::byte* address) const;
  // Waits until the word has been stored, or the stream has finished.
  static int64_t wait_for(const std::byte* address, Handle stream);

 private:
  class Lease;

  void give_back(int64_t* word) noexcept;

  Context& context_;
  std::mutex mutex_;
  std::atomic<int64_t*> words_ = nullptr;
  std::set<int64_t*> idle_;  // the lowest is taken first, so that a call gets the addresses that its CUDA graph has
};

}  // namespace rl::cuda
