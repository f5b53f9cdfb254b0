#include "backends/cuda/allocator.h"

#include <bit>

#include "base/shape.h"

namespace rl::cuda {

class Allocator::Lease final : public Buffer {
 public:
  Lease(Allocator& owner, Address address, int64_t bytes)
      : Buffer(reinterpret_cast<void*>(address), bytes, owner.context_.device), owner_(owner) {}
  ~Lease() override { owner_.give_back(address_of(data())); }

 private:
  Allocator& owner_;
};

Ref<Buffer> Allocator::allocate(int64_t bytes, Handle stream) {
  constexpr int64_t kSmallest = 512;
  // Eight sizes per doubling, so that similar requests share blocks.
  const int64_t size =
      round_up(bytes, std::max(kSmallest, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8)));
  const std::lock_guard lock(mutex_);
  const auto kept = idle_.extract({stream, size});
  const Address address = kept ? kept.mapped() : take_new(size, bytes);
  if (kept) idle_bytes_ -= size;
  const Context::Scope scope(context_);
  live_[address] = {size, stream, is_being_captured(stream)};
  live_bytes_ += size;
  peak_bytes_ = std::max(peak_bytes_, live_bytes_);
  return make_ref<Lease>(*this, address, bytes);
}

Address Allocator::take_new(int64_t size, int64_t wanted) {
  const Context::Scope scope(context_);
  // Sizes that keep changing must not make the idle blocks grow without end.
  if (idle_bytes_ > 2 * peak_bytes_) free_idle_blocks();
  Address address = 0;
  int status = driver().cuMemAlloc.attempt(&address, size);
  if (status == kOutOfMemory) {
    free_idle_blocks();
    status = driver().cuMemAlloc.attempt(&address, size);
  }
  if (status == kOutOfMemory) {
    fail_as(kMemoryError, "the GPU is out of memory: could not allocate {} bytes on {}", wanted, context_.device);
  }
  if (status != 0) fail_in_library(driver().cuMemAlloc.name, status);
  return address;
}

void Allocator::note_uses(std::span<std::byte* const> addresses, Handle stream) {
  const std::lock_guard lock(mutex_);
  if (live_.empty()) return;
  for (const std::byte* pointer : addresses) {
    auto found = live_.upper_bound(address_of(pointer));
    if (found == live_.begin()) continue;
    auto& [start, block] = *--found;
    block.is_shared |= block.stream != stream && address_of(pointer) < start + block.size;
  }
}

void Allocator::give_back(Address address) noexcept {
  const std::lock_guard lock(mutex_);
  const Block block = live_.extract(address).mapped();
  live_bytes_ -= block.size;
  if (block.is_captured) return;
  if (block.is_shared) {
    const Context::Scope scope(context_);
    context_.drain();
    driver().cuMemFree.attempt(address);
    return;
  }
  idle_.emplace(std::pair(block.stream, block.size), address);
  idle_bytes_ += block.size;
}

void Allocator::free_idle_blocks() noexcept {
  context_.drain();
  for (const auto& [key, address] : idle_) driver().cuMemFree.attempt(address);
  idle_.clear();
  idle_bytes_ = 0;
}

}  // namespace rl::cuda
