#pragma once

#include <mutex>

#include "base/weak_set.h"
#include "runtime/value.h"

namespace rl {

// Frees what counting cannot: a class whose methods name it, or a tree whose children point back at their parents.
//
// A cycle is there when a program is built, or else a store closes it. So the collector starts from one member of each
// built cycle, and from the containers that have been given another container. It holds those weakly, since a tensor
// that is kept alive costs fusion. Most die young, and the rest are looked at again only as their number grows.
class CycleCollector {
 public:
  // Takes the classes, functions and objects that were just made, and that no other thread can see yet.
  void watch(std::vector<Value> made) noexcept;
  // Does nothing while another thread is interpreting, and nor do the next two.
  void collect();
  // Their cost is in proportion to the stores since the last time.
  void collect_after_call() noexcept {
    if (young_.size() > 0) collect_young(kPatienceAfterCall);
  }
  void collect_during_call() noexcept {
    if (young_.size() >= kMostYoung) collect_young(kPatienceDuringCall);
  }

 private:
  friend void note_store(const RefCounted& holder, const Value& item);

  static constexpr size_t kMostYoung = 64;
  // Everything is looked at once the old containers have grown by this part of what that cost the last time.
  static constexpr double kPatienceAfterCall = 1.0 / 64;
  static constexpr double kPatienceDuringCall = 1.0 / 2;

  void collect_young(double patience) noexcept;
  void collect_from(bool is_full);

  std::mutex mutex_;
  std::vector<Value> suspects_;  // at least one member of each built cycle
  size_t survivors_ = 0;         // how many of those the last collection left
  WeakSet young_;
  WeakSet old_;
  size_t fewest_old_ = 0;  // since the last full collection
  int64_t last_cost_ = 0;  // of that, in values seen
};

// Values that nothing keeps alive but some of the roots, and that are linked to each other.
struct Island {
  std::vector<size_t> roots;
  std::vector<Value> members;
};

// For the host's own collector, whose objects hold the roots. None while another thread is interpreting.
std::vector<Island> find_islands(std::span<const Value* const> roots);

// To be called before a list, a dict or an object takes an item.
void note_store(const RefCounted& holder, const Value& item);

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
