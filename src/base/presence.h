#pragma once

#include <functional>

// Tells when no other thread can be changing a value, so that all values may be looked at.
namespace rl {

// A thread holds one while it reads or changes values. It needs none to drop a value. They may nest.
class Presence {
 public:
  Presence();
  Presence(const Presence&) = delete;
  Presence& operator=(const Presence&) = delete;
  ~Presence();

  // By this thread.
  static bool is_held();
};

// Sets the thread's Presence aside, for long work that touches no value.
class Absence {
 public:
  Absence();
  Absence(const Absence&) = delete;
  Absence& operator=(const Absence&) = delete;
  ~Absence();

 private:
  int depth_;
};

// Runs `work` if no other thread is present, and keeps them out meanwhile. It never waits.
void run_if_alone(const std::function<void()>& work);

}  // namespace rl
