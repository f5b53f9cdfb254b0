#include "base/cancellation.h"

#include "base/error.h"

namespace rl {
namespace {

thread_local const CancellationScope* innermost = nullptr;

}  // namespace

CancellationScope::CancellationScope(const Cancellation* cancellation)
    : cancellation_(cancellation), outer_(std::exchange(innermost, this)) {}

CancellationScope::~CancellationScope() { innermost = outer_; }

bool is_cancellable() { return innermost && innermost->cancellation_; }

void stop_if_cancelled() {
  using Clock = Cancellation::Clock;
  for (const CancellationScope* scope = innermost; scope && scope->cancellation_; scope = scope->outer_) {
    const auto& [deadline, is_requested] = *scope->cancellation_;
    if (is_requested.load(std::memory_order_relaxed)) fail_as(kCancelled, "the call was cancelled");
    if (deadline != Clock::time_point::max() && Clock::now() >= deadline) {
      fail_as(kCancelled, "the call has passed its deadline");
    }
  }
}

}  // namespace rl
