#include "base/safepoint.h"

#include <atomic>
#include <memory>
#include <thread>
#include <utility>

#include "base/os/process.h"

namespace rl {
namespace {

constexpr int kClosed = -1;

std::atomic<int> present{0};
thread_local int depth = 0;

// The other threads do not live on in a child.
[[maybe_unused]] const bool handles_forks = on_fork(nullptr, nullptr, [] { present = depth > 0; });

void enter() {
  for (int count = present.load(std::memory_order_relaxed);;) {
    if (count == kClosed) {
      std::this_thread::yield();
      count = present.load(std::memory_order_relaxed);
    } else if (present.compare_exchange_weak(count, count + 1, std::memory_order_acquire)) {
      return;
    }
  }
}

void leave() { present.fetch_sub(1, std::memory_order_release); }

}  // namespace

MutatorScope::MutatorScope() {
  if (depth++ == 0) enter();
}

MutatorScope::~MutatorScope() {
  if (--depth == 0) leave();
}

bool MutatorScope::is_held() { return depth > 0; }

SafeRegion::SafeRegion() : depth_(std::exchange(depth, 0)) {
  if (depth_ > 0) leave();
}

SafeRegion::~SafeRegion() {
  if (depth_ > 0) enter();
  depth = depth_;
}

void run_at_safepoint(const std::function<void()>& work) {
  const MutatorScope mutator;
  int only_me = 1;
  if (!present.compare_exchange_strong(only_me, kClosed)) return;
  const auto reopen = [](std::atomic<int>* count) { *count = 1; };
  const std::unique_ptr<std::atomic<int>, decltype(reopen)> closed(&present, reopen);
  work();
}

}  // namespace rl
