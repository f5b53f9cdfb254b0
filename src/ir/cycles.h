#pragma once

#include <mutex>

#include "ir/value.h"

namespace rl {

// Frees what counting cannot: a class whose methods name it, or a module whose child points back at it. It knows only
// the cycles that a program has when it is built, and looks at them again when more are built.
class CycleCollector {
 public:
  // Takes the classes, functions and objects that were just made, and that no other thread can see yet.
  void watch(std::vector<Value> made) noexcept;
  // Does nothing while another thread is interpreting.
  void collect();

 private:
  std::mutex mutex_;
  std::vector<Value> suspects_;  // at least one member of each cycle
  size_t survivors_ = 0;         // how many of those the last collection left
};

// What a builder makes. It goes to the host's collector at the end, even if the building fails.
class Made {
 public:
  Made() = default;
  Made(const Made&) = delete;
  Made& operator=(const Made&) = delete;
  ~Made();

  void add(Value value) { values_.push_back(std::move(value)); }

 private:
  std::vector<Value> values_;
};

}  // namespace rl
