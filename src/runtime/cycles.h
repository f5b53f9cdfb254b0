#pragma once

#include <mutex>

#include "base/weak_set.h"
#include "runtime/value.h"

namespace rl {

// Frees reference cycles, such as a class whose methods name it, or a tree whose children point back at their parents.
//
// A cycle either exists when a program is built, or is closed by a store. So the collector starts from one member of
// each built cycle, and from each container that was given another container. It holds those containers weakly, since
// keeping a tensor alive would prevent fusion. It is generational: most of them die young, and the survivors are
// scanned again only as their number grows.
class CycleCollector {
 public:
  // Takes the classes, functions and objects that were just made, and that no other thread can see yet.
  void watch(std::vector<Value> made) noexcept;
  // A full collection. Like the two methods below, it does nothing while another thread is interpreting.
  void collect();
  // Young collections, whose amortized cost is proportional to the stores since the last one.
  void collect_after_call() noexcept {
    if (young_.size() > 0) collect_young(kPatienceAfterCall);
  }
  void collect_during_call() noexcept {
    if (young_.size() >= kMostYoung) collect_young(kPatienceDuringCall);
  }

 private:
  friend void note_store(const RefCounted& holder, const Value& item);

  static constexpr size_t kMostYoung = 64;
  // A young collection becomes a full one once the old generation has grown by this fraction of `last_cost_`.
  static constexpr double kPatienceAfterCall = 1.0 / 64;
  static constexpr double kPatienceDuringCall = 1.0 / 2;

  void collect_young(double patience) noexcept;
  void collect_from(bool is_full);

  std::mutex mutex_;
  std::vector<Value> suspects_;  // at least one member of each built cycle
  size_t survivors_ = 0;         // the size of `suspects_` after the last full collection
  WeakSet young_;
  WeakSet old_;
  size_t fewest_old_ = 0;  // the smallest size of `old_` since the last full collection
  int64_t last_cost_ = 0;  // how many values the last full collection visited
};

// A connected group of values that only some of the given roots keep alive. `roots` holds their indices.
struct Island {
  std::vector<size_t> roots;
  std::vector<Value> members;
};

// For the host's garbage collector, whose objects hold the roots. Finds nothing while another thread is interpreting.
std::vector<Island> find_islands(std::span<const Value* const> roots);

// The write barrier. Call it before storing an item in a list, a dict or an object.
void note_store(const RefCounted& holder, const Value& item);

// Collects the objects that are made while a program is built. Its destructor passes them to CycleCollector::watch, so
// that happens even if building fails.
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
