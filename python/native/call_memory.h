#pragma once

#include <array>
#include <functional>
#include <memory_resource>
#include <utility>

namespace rl {

// A bump allocator for the tables of one call. A short call fits in the inline buffer, and the rest goes to the heap.
class CallMemory final : public std::pmr::memory_resource {
  void* do_allocate(size_t size, size_t /*alignment*/) override {
    const size_t room = (size + kAlignment - 1) / kAlignment * kAlignment;
    if (room > bytes_.size() - used_) return ::operator new(size);
    return bytes_.data() + std::exchange(used_, used_ + room);
  }

  void do_deallocate(void* block, size_t /*size*/, size_t /*alignment*/) override {
    const std::less<const void*> is_before;
    if (is_before(block, bytes_.data()) || !is_before(block, bytes_.data() + bytes_.size())) ::operator delete(block);
  }

  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  static constexpr size_t kAlignment = alignof(std::max_align_t);

  alignas(kAlignment) std::array<std::byte, 1024> bytes_;
  size_t used_ = 0;
};

}  // namespace rl
