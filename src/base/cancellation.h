#pragma once

#include <atomic>
#include <chrono>

// How the work on a thread is stopped from outside.
namespace rl {

struct Cancellation {
  using Clock = std::chrono::steady_clock;

  Clock::time_point deadline = Clock::time_point::max();
  std::atomic<bool> is_requested = false;
};

// While it lives, the thread obeys this cancellation, as well as those of the scopes around it.
class CancellationScope {
 public:
  // With none, it shuts out those around it, for work that must not be left half done.
  explicit CancellationScope(const Cancellation* cancellation);
  CancellationScope(const CancellationScope&) = delete;
  CancellationScope& operator=(const CancellationScope&) = delete;
  ~CancellationScope();

 private:
  friend bool is_cancellable();
  friend void stop_if_cancelled();

  const Cancellation* cancellation_;
  const CancellationScope* outer_;
};

bool is_cancellable();
// Raises kCancelled. Once it has, it does so every time, so nothing that cleans up can hold the call for long.
void stop_if_cancelled();

}  // namespace rl
