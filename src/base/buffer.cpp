#include "base/buffer.h"

#include <sys/mman.h>

#include <bit>
#include <cstdlib>
#include <deque>
#include <mutex>

#include "base/error.h"
#include "base/shape.h"

namespace rl {
namespace {

constexpr int64_t kSmallestPooled = 64 << 10;
constexpr int64_t kHugePage = 2 << 20;
constexpr int64_t kPoolBytes = 256 << 20;
constexpr size_t kPoolBlocks = 64;

struct Block {
  void* memory;
  int64_t size;
};

class Pool {
 public:
  void* take(int64_t size) {
    const std::lock_guard lock(mutex_);
    for (auto block = idle_.begin(); block != idle_.end(); ++block) {
      if (block->size != size) continue;
      void* memory = block->memory;
      idle_.erase(block);
      bytes_ -= size;
      return memory;
    }
    return nullptr;
  }

  void give(Block block) {
    const std::lock_guard lock(mutex_);
    idle_.push_front(block);
    bytes_ += block.size;
    while (bytes_ > kPoolBytes || idle_.size() > kPoolBlocks) {
      bytes_ -= idle_.back().size;
      std::free(idle_.back().memory);
      idle_.pop_back();
    }
  }

 private:
  std::mutex mutex_;
  std::deque<Block> idle_;  // most recently used first
  int64_t bytes_ = 0;
};

Pool& pool() {
  static auto& instance = *new Pool;
  return instance;
}

class OwnedBuffer final : public Buffer {
 public:
  OwnedBuffer(void* data, int64_t bytes, Block block) : Buffer(data, bytes), block_(block) {}
  ~OwnedBuffer() override {
    if (block_.size >= kSmallestPooled && block_.size <= kPoolBytes) {
      pool().give(block_);
    } else {
      std::free(block_.memory);
    }
  }

  bool is_ours() const override { return true; }

 private:
  Block block_;
};

void* allocate_large(int64_t size) {
  if (void* recycled = pool().take(size)) return recycled;
  void* memory = nullptr;
  if (posix_memalign(&memory, size >= kHugePage ? kHugePage : Buffer::kAlignment, size) != 0) return nullptr;
  if (size >= kHugePage) madvise(memory, size, MADV_HUGEPAGE);
  return memory;
}

}  // namespace

Ref<Buffer> Buffer::allocate(int64_t bytes) {
  // Small blocks are aligned by hand, since the aligned allocator is several times slower.
  Block block{nullptr, bytes + kAlignment};
  if (block.size < kSmallestPooled) {
    block.memory = std::malloc(block.size);
  } else {
    // Eight sizes per doubling, so that similar requests share blocks.
    block.size = round_up(block.size, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(block.size)) / 8));
    block.memory = allocate_large(block.size);
  }
  if (!block.memory) fail_as(kMemoryError, "out of memory: could not allocate {} bytes", bytes);
  const auto padding = -reinterpret_cast<uintptr_t>(block.memory) % kAlignment;
  return make_ref<OwnedBuffer>(static_cast<std::byte*>(block.memory) + padding, bytes, block);
}

}  // namespace rl
