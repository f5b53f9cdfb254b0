#pragma once

#include <functional>
#include <span>

#include "nest/compiled.h"

// OpenMP's threads, which PyTorch shares, so that two pools do not spin against each other.
namespace rl {

// Tasks that may run in any order.
struct Work {
  static constexpr int kMostPieces = 16;

  TaskFunction function;
  const int64_t* arguments;
  int64_t tasks;
  int threads;        // at most
  int pieces = 1;     // in each thread's share, so that another can take some of it
  double cycles = 0;  // roughly, for all its tasks
  int64_t first = 0;  // the number of its first task
};

// Of the thread within its team, while it runs a task.
inline int& worker_number() {
  thread_local int number = 0;
  return number;
}

int available_threads();
// For every thread of the process, whereas OpenMP keeps a count for each.
void choose_threads(int count);
// Raises for a count that cannot be chosen.
void check_thread_count(int count);

// Chooses a count for as long as it lives.
class ThreadCountScope {
 public:
  explicit ThreadCountScope(int count);
  ThreadCountScope(const ThreadCountScope&) = delete;
  ThreadCountScope& operator=(const ThreadCountScope&) = delete;
  ~ThreadCountScope();

 private:
  int outer_;
};

// Each step ends before the next begins.
void run_in_parallel(std::span<const Work> steps);
// Calls work(i) for each i, on whichever thread is free, and raises the first error afterwards.
void share_out(size_t count, const std::function<void(size_t)>& work);

}  // namespace rl
