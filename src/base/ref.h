#pragma once

#include <atomic>
#include <concepts>
#include <cstddef>
#include <utility>

#include "base/recycling.h"

namespace rl {

// Intrusive counting keeps a handle to one word, so that a run-time value fits in two.
class RefCounted {
 public:
  RefCounted() = default;
  RefCounted(const RefCounted&) = delete;
  RefCounted& operator=(const RefCounted&) = delete;
  virtual ~RefCounted() = default;

  static void* operator new(size_t bytes) { return take_recycled(bytes); }  // NOLINT(*-new-delete-overloads)
  static void operator delete(void* block, size_t bytes) noexcept { recycle(block, bytes); }

  void retain() const { count_.fetch_add(1, std::memory_order_relaxed); }
  // For a pointer that does not own it, and that its destructor clears under a lock.
  bool retain_if_alive() const {
    auto count = count_.load();
    while (count > 0 && !count_.compare_exchange_weak(count, count + 1)) {
    }
    return count > 0;
  }
  void release() const {
    if (count_.fetch_sub(1, std::memory_order_acq_rel) == 1) destroy();
  }
  int use_count() const { return count_.load(std::memory_order_acquire); }

 private:
  friend class WeakSet;

  void destroy() const;

  mutable std::atomic<int> count_{0};
  mutable std::atomic<bool> is_in_weak_set_{false};
};

template <class T>
class Ref {
 public:
  Ref() = default;
  Ref(std::nullptr_t) {}
  explicit Ref(T* object) : object_(object) {
    if (object_) object_->retain();
  }
  Ref(const Ref& other) : Ref(other.object_) {}
  Ref(Ref&& other) noexcept : object_(other.detach()) {}
  template <class U>
    requires std::convertible_to<U*, T*>
  Ref(Ref<U> other) : object_(other.detach()) {}
  ~Ref() {
    if (object_) object_->release();
  }
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }

  T* get() const { return object_; }
  T& operator*() const { return *object_; }
  T* operator->() const { return object_; }
  explicit operator bool() const { return object_ != nullptr; }
  bool operator==(const Ref&) const = default;

  // Gives up the reference without releasing it.
  T* detach() { return std::exchange(object_, nullptr); }

 private:
  T* object_ = nullptr;
};

template <class T, class... Args>
Ref<T> make_ref(Args&&... args) {
  return Ref<T>(new T(std::forward<Args>(args)...));
}

}  // namespace rl
