#pragma once

#include <cstddef>
#include <cstdint>

#include "base/device.h"
#include "base/ref.h"

namespace rl {

// A run of bytes on one device. Subclasses keep other people's memory alive.
class Buffer : public RefCounted {
 public:
  static constexpr int64_t kAlignment = 64;

  // Uninitialised, aligned memory of the CPU. Large blocks are recycled, since fresh pages cost more than most kernels.
  static Ref<Buffer> allocate(int64_t bytes);

  Buffer(void* data, int64_t size, Device device = Device::Cpu)
      : data_(static_cast<std::byte*>(data)), size_(size), device_(device) {}

  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }
  Device device() const { return device_; }
  // Whether it came from `allocate`.
  virtual bool is_ours() const { return false; }
  bool overlaps(const Buffer& other) const {
    return device_ == other.device_ && data_ < other.data_ + other.size_ && other.data_ < data_ + size_;
  }

 private:
  std::byte* data_;
  int64_t size_;
  Device device_;
};

}  // namespace rl
