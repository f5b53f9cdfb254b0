#pragma once

#include <functional>

// Safepoints for the cycle collector: moments at which no other thread can be changing a value.
namespace rl {

// A thread holds one while it reads or changes values. It needs none to drop a value. They may nest.
class MutatorScope {
 public:
  MutatorScope();
  MutatorScope(const MutatorScope&) = delete;
  MutatorScope& operator=(const MutatorScope&) = delete;
  ~MutatorScope();

  // By this thread.
  static bool is_held();
};

// Sets the thread's MutatorScope aside, for long work that touches no value.
class SafeRegion {
 public:
  SafeRegion();
  SafeRegion(const SafeRegion&) = delete;
  SafeRegion& operator=(const SafeRegion&) = delete;
  ~SafeRegion();

 private:
  int depth_;
};

// Runs `work` if no other thread is in a MutatorScope, and keeps them out meanwhile. It never waits.
void run_at_safepoint(const std::function<void()>& work);

}  // namespace rl
