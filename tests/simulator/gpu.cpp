#include "gpu.h"

#include <sys/mman.h>

#include <chrono>
#include <cstring>

namespace simulator {
namespace {

// On a writer, that the write was atomic. On a reader, that others have read beside it.
constexpr Actor kShared = Actor{1} << 31;
constexpr size_t kAlignment = 256;
constexpr size_t kSmall = 64 << 10;

void* reserve(size_t size, int protection) {
  void* start = mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(start != MAP_FAILED, "the host has no room for the simulator");
  return start;
}

// With a gap after it, so that running over the end finds no other block.
size_t room_for(size_t size) { return (size / kAlignment + 2) * kAlignment; }

}  // namespace

Memory::Memory(size_t size) : size(size), room_(room_for(size)) {
  const size_t total = room_ * (1 + 2 * sizeof(Actor));
  bytes_ = static_cast<std::byte*>(room_ < kSmall ? std::calloc(total, 1) : reserve(total, PROT_READ | PROT_WRITE));
  writers_ = reinterpret_cast<Actor*>(bytes_ + room_);
  readers_ = writers_ + room_;
}

Memory::~Memory() { room_ < kSmall ? std::free(bytes_) : void(munmap(bytes_, room_ * (1 + 2 * sizeof(Actor)))); }

std::byte* Memory::touch(uint64_t offset, size_t count, Access access) {
  // An atomic on a narrow element takes its whole word, which real allocators always have room for.
  const size_t limit = access == Access::Atomic ? (size + 3) / 4 * 4 : size;
  if (offset > limit || count > limit - offset) {
    fail("out of bounds: {} bytes at {} in a block of {}", count, offset, size);
  }
  const Gpu& gpu = Gpu::get();
  const bool writes = access >= Access::Write;
  for (size_t at = offset, end = offset; at < offset + count; at = end) {
    const Actor writer = writers_[at];
    const Actor reader = readers_[at];
    while (end < offset + count && writers_[end] == writer && readers_[end] == reader) ++end;
    if (writer == 0 && access == Access::Read) fail("a read of memory that was never written, at {} of {}", at, size);
    const bool are_atomic = access == Access::Atomic && (writer & kShared) && gpu.is_beside(writer & ~kShared);
    if (!are_atomic) gpu.check_order(writer & ~kShared, false, "write");
    if (writes) {
      gpu.check_order(reader & ~kShared, (reader & kShared) != 0, "read");
      std::fill(writers_ + at, writers_ + end, gpu.actor | (access == Access::Atomic ? kShared : 0));
    } else if (gpu.is_beside(reader & ~kShared)) {
      std::fill(readers_ + at, readers_ + end, reader | kShared);
    } else if ((reader & ~kShared) != gpu.actor) {
      std::fill(readers_ + at, readers_ + end, gpu.actor);
    }
  }
  return bytes_ + offset;
}

Gpu::Gpu() : start_(reinterpret_cast<uint64_t>(reserve(kAddresses, PROT_NONE))), unused_(start_) {
  for (auto& [name, value] : numbers) {
    if (const char* given = std::getenv(("SIMULATOR_" + name).c_str())) value = std::stoll(given);
  }
}

Gpu& Gpu::get() {
  static Gpu& gpu = *new Gpu;
  return gpu;
}

uint64_t Gpu::allocate(size_t size) {
  if (static_cast<int64_t>(size) > numbers["capacity"] - numbers["allocated"]) return 0;
  uint64_t address = unused_;
  if (std::vector<uint64_t>& freed = freed_[room_for(size)]; !freed.empty()) {
    // The lowest, so that a loop's addresses repeat.
    std::ranges::pop_heap(freed, std::greater());
    address = freed.back();
    freed.pop_back();
  } else {
    require(holds(unused_ += room_for(size)), "the simulator has run out of addresses");
  }
  numbers["allocated"] += static_cast<int64_t>(size);
  blocks_.try_emplace(address, size);
  return address;
}

void Gpu::free(uint64_t address) {
  const auto block = blocks_.find(address);
  require(block != blocks_.end(), "what is freed is not a block");
  numbers["allocated"] -= static_cast<int64_t>(block->second.size);
  std::vector<uint64_t>& freed = freed_[room_for(block->second.size)];
  freed.push_back(address);
  std::ranges::push_heap(freed, std::greater());
  blocks_.erase(block);
}

std::byte* Gpu::touch(uint64_t address, size_t count, Access access) {
  for (std::vector<std::byte>& mapped : mapped_) {
    const uint64_t offset = address - reinterpret_cast<uint64_t>(mapped.data());
    if (offset < mapped.size() && offset + count <= mapped.size()) return mapped.data() + offset;
  }
  auto block = blocks_.upper_bound(address);
  if (!holds(address) || block == blocks_.begin()) fail("out of bounds: {:#x} is not the GPU's memory", address);
  --block;
  return block->second.touch(address - block->first, count, access);
}

void Gpu::join(Clock& clock, const Clock& other) {
  for (const auto& [stream, actor] : other) clock[stream] = std::max(clock[stream], actor);
}

void Gpu::enqueue(const void* handle, Work work) {
  Stream& own = stream(handle);
  if (own.captured) return own.captured->push_back(std::move(work));
  join(own.clock, host_);
  horizon_ = kShared;
  for (auto& [other, state] : streams_) {
    if (other != handle && state.clock[other] > own.clock[other]) horizon_ = std::min(horizon_, own.clock[other]);
  }
  if (owners_.empty() || owners_.rbegin()->second != handle) owners_[next_] = handle;
  running_ = &own.clock;
  own.clock[handle] = kShared;
  launch_ = next_;
  begin_block(1);
  const auto finish = [&](void* /*unused*/) { own.clock[handle] = next_; };
  const std::unique_ptr<void, decltype(finish)> scope(this, finish);
  work();
}

void Gpu::copy(void* to, const void* from, size_t count, const void* handle) {
  const auto target = reinterpret_cast<uint64_t>(to);
  const auto source = reinterpret_cast<uint64_t>(from);
  require(!stream(handle).captured || (holds(target) && holds(source)), "a graph would keep an address of the host's");
  if (count == 0) return;
  enqueue(handle, [=, this] {
    const void* read = holds(source) ? touch(source, count, Access::Copy) : from;
    std::memmove(holds(target) ? touch(target, count, Access::Write) : to, read, count);
  });
}

Clock Gpu::record(const void* handle) {
  require(!stream(handle).captured, "a stream that is being captured cannot be waited for");
  return stream(handle).clock;
}

void Gpu::wait(const Clock& clock) {
  ++numbers["waits"];
  join(host_, clock);
}

void Gpu::wait_for_all() {
  ++numbers["waits"];
  for (const auto& [handle, state] : streams_) join(host_, record(handle));
}

void Gpu::begin_block(unsigned threads) {
  block_ = next_;
  begin_phase(threads);
}

void Gpu::begin_phase(unsigned threads) {
  actor = phase = std::exchange(next_, next_ + threads);
  require(next_ < kShared, "the simulator has run too many threads");
}

void Gpu::check_order(Actor earlier, bool was_shared, const char* what) const {
  if (is_beside(earlier) || (was_shared && earlier == actor)) fail("a race with another thread's {}", what);
  if (earlier < horizon_ || earlier == 0) return;
  const auto known = running_->find(std::prev(owners_.upper_bound(earlier))->second);
  if (known == running_->end() || earlier >= known->second) {
    fail("a use before another stream has finished its {}", what);
  }
}

void Event::record(Gpu& gpu, const void* stream) {
  clock = gpu.record(stream);
  seconds = std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

float Event::milliseconds_until(const Event& end) const {
  require(seconds > 0 && end.seconds > 0, "an event that is timed must have been recorded");
  return static_cast<float>((end.seconds - seconds) * 1000);
}

}  // namespace simulator

// ---- For tests

extern "C" {

int64_t* simulator_number(const char* name) { return &simulator::Gpu::get().numbers[name]; }

const char* simulator_last_fault() { return simulator::Gpu::get().last_fault.c_str(); }

// A copy in either direction that stands for a kernel's access, so the host does not count as having waited.
int simulator_copy(void* to, const void* from, size_t count, const void* stream) {
  return simulator::serve(1, [&](simulator::Gpu& gpu) { gpu.copy(to, from, count, stream); });
}
}
