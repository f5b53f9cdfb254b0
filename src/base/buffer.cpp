#include "base/buffer.h"

#include <bit>
#include <cstdlib>

#include "base/error.h"
#include "base/os/pool.h"
#include "base/shape.h"

namespace rl {
namespace {

constexpr int64_t kSmallestPooled = 64 << 10;

struct Block {
  void* memory;
  int64_t size;
};

class OwnedBuffer final : public Buffer {
 public:
  OwnedBuffer(void* data, int64_t bytes, Block block) : Buffer(data, bytes), block_(block) {}
  ~OwnedBuffer() override {
    if (block_.size >= kSmallestPooled) {
      give_back_block(block_.memory, block_.size);
    } else {
      std::free(block_.memory);
    }
  }

  bool is_ours() const override { return true; }

 private:
  Block block_;
};

}  // namespace

Ref<Buffer> Buffer::allocate(int64_t bytes) {
  // Small blocks are aligned by hand, since the aligned allocator is several times slower.
  Block block{nullptr, bytes + kAlignment};
  if (block.size < kSmallestPooled) {
    block.memory = std::malloc(block.size);
  } else {
    // Eight sizes per doubling, so that similar requests share blocks.
    block.size = round_up(block.size, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(block.size)) / 8));
    block.memory = take_block(block.size);
  }
  if (!block.memory) fail_as(kMemoryError, "out of memory: could not allocate {} bytes", bytes);
  const auto padding = -reinterpret_cast<uintptr_t>(block.memory) % kAlignment;
  return make_ref<OwnedBuffer>(static_cast<std::byte*>(block.memory) + padding, bytes, block);
}

}  // namespace rl
