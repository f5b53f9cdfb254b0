#pragma once

#include <cstddef>
#include <vector>

// Recording and planning make thousands of small objects and free them together, far more than malloc keeps at hand.
// So each thread keeps a bounded number of freed blocks for the next call. Any thread may give a block back.
namespace rl {

void* take_recycled(size_t bytes);
void recycle(void* block, size_t bytes) noexcept;

template <class T>
struct RecyclingAllocator {
  using value_type = T;

  RecyclingAllocator() = default;
  template <class U>
  RecyclingAllocator(RecyclingAllocator<U> /*other*/) {}
  bool operator==(const RecyclingAllocator&) const = default;

  T* allocate(size_t count) { return static_cast<T*>(take_recycled(count * sizeof(T))); }
  void deallocate(T* block, size_t count) noexcept { recycle(static_cast<void*>(block), count * sizeof(T)); }
};

template <class T>
using RecycledVector = std::vector<T, RecyclingAllocator<T>>;

}  // namespace rl
