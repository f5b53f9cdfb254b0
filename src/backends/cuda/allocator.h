#pragma once

#include <map>
#include <span>

#include "backends/cuda/context.h"
#include "base/buffer.h"

namespace rl::cuda {

// GPU memory for a host that has no allocator of its own. The driver's calls wait for the GPU, so freed blocks are
// kept. Work may still be using one, so it goes only to later work in the same stream.
class Allocator {
 public:
  explicit Allocator(Context& context) : context_(context) {}

  Ref<Buffer> allocate(int64_t bytes, Handle stream);
  // A block that a second stream uses is not kept when it is freed. Addresses that are not ours are passed over.
  void note_uses(std::span<std::byte* const> addresses, Handle stream);

 private:
  class Lease;
  struct Block {
    int64_t size;
    Handle stream;
    bool is_captured;  // a caller's graph uses it, for as long as that likes
    bool is_shared = false;
  };

  Address take_new(int64_t size, int64_t wanted);
  void give_back(Address address) noexcept;
  void free_idle_blocks() noexcept;

  Context& context_;
  std::mutex mutex_;
  std::map<Address, Block> live_;
  std::multimap<std::pair<Handle, int64_t>, Address> idle_;  // by stream and size
  int64_t live_bytes_ = 0;
  int64_t peak_bytes_ = 0;
  int64_t idle_bytes_ = 0;
};

}  // namespace rl::cuda
