#include "base/os/pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <mutex>

#include "base/buffer.h"

namespace rl {
namespace {

constexpr int64_t kHugePage = 2 << 20;
constexpr int64_t kPoolBytes = 256 << 20;
constexpr size_t kPoolBlocks = 512;  // a forward pass may keep this many for its backward pass

struct Block {
  void* memory;
  int64_t size;
};

class Pool {
 public:
  // The smallest that is large enough, unless that is twice as large.
  void* take(int64_t& size) {
    const std::lock_guard lock(mutex_);
    const auto waste = [&](const Block& block) { return block.size < size ? size : block.size - size; };
    const auto block = std::ranges::min_element(idle_, {}, waste);
    if (block == idle_.end() || waste(*block) >= size) return nullptr;
    void* memory = block->memory;
    size = block->size;
    idle_.erase(block);
    bytes_ -= size;
    return memory;
  }

  void give(Block block) {
    const std::lock_guard lock(mutex_);
    idle_.push_front(block);
    bytes_ += block.size;
    while (bytes_ > kPoolBytes || idle_.size() > kPoolBlocks) free_oldest();
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    while (!idle_.empty()) free_oldest();
  }

 private:
  void free_oldest() {
    bytes_ -= idle_.back().size;
    std::free(idle_.back().memory);
    idle_.pop_back();
  }

  std::mutex mutex_;
  std::deque<Block> idle_;  // most recently used first
  int64_t bytes_ = 0;
};

Pool& pool() {
  static auto& instance = *new Pool;
  return instance;
}

}  // namespace

void* take_block(int64_t& size) {
  if (void* recycled = pool().take(size)) return recycled;
  void* memory = nullptr;
  const auto allocate = [&] {
    return posix_memalign(&memory, size >= kHugePage ? kHugePage : Buffer::kAlignment, size) == 0;
  };
  if (!allocate()) {
    pool().clear();
    if (!allocate()) return nullptr;
  }
  if (size >= kHugePage) madvise(memory, size, MADV_HUGEPAGE);
  return memory;
}

void give_back_block(void* memory, int64_t size) {
  if (size <= kPoolBytes) {
    pool().give({memory, size});
  } else {
    std::free(memory);
  }
}

void free_idle_blocks() { pool().clear(); }

}  // namespace rl
