#pragma once

#include <vector>

#include "base/ref.h"

namespace rl {

// Knows objects without keeping them alive. An object can be in one such set at a time. Any thread may use it.
class WeakSet {
 public:
  WeakSet() = default;
  WeakSet(const WeakSet&) = delete;
  WeakSet& operator=(const WeakSet&) = delete;
  ~WeakSet();

  static bool is_in_any(const RefCounted& object) { return object.is_in_weak_set_.load(std::memory_order_relaxed); }
  // An object calls this as it goes.
  static void forget(const RefCounted& object);

  void add(const RefCounted& object);
  size_t size() const { return size_.load(std::memory_order_relaxed); }
  // Leaves it empty.
  std::vector<Ref<RefCounted>> take_all();

 private:
  std::atomic<size_t> size_ = 0;
};

}  // namespace rl
