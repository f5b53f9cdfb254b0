#pragma once

#include <cstddef>
#include <cstdint>

#include "base/ref.h"

namespace rl {

// A run of bytes. Subclasses keep other people's memory alive.
class Buffer : public RefCounted {
 public:
  static constexpr int64_t kAlignment = 64;

  // Uninitialised, aligned memory. Large blocks are recycled, since fresh pages cost more than most kernels.
  static Ref<Buffer> allocate(int64_t bytes);

  Buffer(void* data, int64_t size) : data_(static_cast<std::byte*>(data)), size_(size) {}

  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }
  // Whether it came from `allocate`.
  virtual bool is_ours() const { return false; }
  bool overlaps(const Buffer& other) const { return data_ < other.data_ + other.size_ && other.data_ < data_ + size_; }

 private:
  std::byte* data_;
  int64_t size_;
};

}  // namespace rl
