#include "base/os/headroom.h"

#include <sys/mman.h>

#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/os/pool.h"

namespace rl {
namespace {

constexpr int64_t kBytesBesideStack = 1 << 20;

bool can_map(int64_t bytes) {
  void* mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return mapping != MAP_FAILED && munmap(mapping, bytes) == 0;
}

}  // namespace

bool has_headroom(int64_t bytes) { return can_map(bytes); }

void require_headroom(int64_t bytes) {
  if (can_map(bytes)) return;
  free_idle_blocks();
  if (!can_map(bytes)) fail_as(kMemoryError, "out of memory: compiling needs {} bytes to spare", bytes);
}

bool can_start_threads(int count) {
  std::mutex gate;
  std::vector<std::jthread> threads;
  try {
    // They all live at once, as those of a team do.
    const std::lock_guard closed(gate);
    for (int i = 0; i < count; ++i) threads.emplace_back([&] { const std::lock_guard passed(gate); });
    return can_map(count * kBytesBesideStack);
  } catch (const std::exception&) {
    return false;
  }
}

void claim_thread_variables() { [[maybe_unused]] thread_local const bool is_handling{std::current_exception()}; }

}  // namespace rl
