#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <type_traits>

#include "base/recycling.h"

namespace rl {

// A vector of plain values that allocates only beyond N of them.
template <class T, size_t N>
class SmallVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  using value_type = T;

  SmallVector() = default;
  explicit SmallVector(size_t count, T fill = T{}) { resize(count, fill); }
  SmallVector(std::initializer_list<T> items) { append(items.begin(), items.end()); }
  template <class Pointer>
    requires std::is_pointer_v<Pointer>
  SmallVector(Pointer first, Pointer last) {
    append(first, last);
  }
  SmallVector(const SmallVector& other) { copy(other); }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  ~SmallVector() { discard(); }
  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) copy(other);
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) {
      discard();
      take(other);
    }
    return *this;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  T& operator[](size_t index) { return data_[index]; }
  const T& operator[](size_t index) const { return data_[index]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }
  bool contains(T item) const { return std::find(begin(), end(), item) != end(); }
  bool operator==(const SmallVector& other) const {
    if (size_ != other.size_) return false;
    for (size_t i = 0; i < size_; ++i) {
      if (!(data_[i] == other.data_[i])) return false;
    }
    return true;
  }

  void clear() { size_ = 0; }
  void pop_back() { --size_; }
  void push_back(T item) {
    reserve(size_ + 1);
    data_[size_++] = item;
  }
  void resize(size_t count, T fill = T{}) {
    reserve(count);
    for (size_t i = size_; i < count; ++i) data_[i] = fill;
    size_ = static_cast<uint32_t>(count);
  }
  void append(const T* first, const T* last) {
    reserve(size_ + (last - first));
    while (first != last) data_[size_++] = *first++;
  }
  void append(const SmallVector& other) { append(other.begin(), other.end()); }
  void insert_at(size_t index, T item) {
    push_back(item);
    for (size_t i = size_ - 1; i > index; --i) data_[i] = data_[i - 1];
    data_[index] = item;
  }
  void erase_at(size_t index) {
    for (size_t i = index; i + 1 < size_; ++i) data_[i] = data_[i + 1];
    --size_;
  }
  SmallVector slice(size_t first, size_t last) const { return SmallVector(begin() + first, begin() + last); }

 private:
  void reserve(size_t count) {
    if (count > capacity_) [[unlikely]] {
      grow(count);
    }
  }
  [[gnu::noinline]] void grow(size_t count) {
    T* larger = RecyclingAllocator<T>().allocate(2 * count);
    std::uninitialized_copy_n(data_, size_, larger);
    discard();
    data_ = larger;
    capacity_ = static_cast<uint32_t>(2 * count);
  }
  void discard() {
    if (data_ != inline_) RecyclingAllocator<T>().deallocate(data_, capacity_);
  }
  void copy(const SmallVector& other) {
    reserve(other.size_);
    size_ = other.size_;
    // Both hold room for N, and a copy of fixed length needs no call.
    std::memcpy(static_cast<void*>(data_), static_cast<const void*>(other.data_), sizeof(inline_));
    if (size_ > N) std::copy_n(other.data_, size_, data_);
  }
  void take(SmallVector& other) {
    std::memcpy(inline_, other.inline_, sizeof(inline_));
    data_ = other.data_ == other.inline_ ? inline_ : other.data_;
    size_ = other.size_;
    capacity_ = other.capacity_;
    other.data_ = other.inline_;
    other.size_ = 0;
    other.capacity_ = N;
  }

  T* data_ = inline_;
  uint32_t size_ = 0;
  uint32_t capacity_ = N;
  T inline_[N]{};
};

}  // namespace rl
