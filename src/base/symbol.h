#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "base/ref.h"

namespace rl {

// An interned name: compared and hashed by address. The first few megabytes of names are permanent, which makes them
// free to copy. Later ones are counted, so that names that come from data are freed.
class Symbol {
 public:
  Symbol() = default;
  explicit Symbol(std::string_view text);
  // For a name in our own source, which is never freed.
  explicit Symbol(const char* text);

  Symbol(const Symbol& other) noexcept : bits_(other.bits_) {
    if (!is_permanent()) entry()->retain();
  }
  Symbol& operator=(Symbol other) noexcept {
    std::swap(bits_, other.bits_);
    return *this;
  }
  ~Symbol() {
    if (!is_permanent()) entry()->release();
  }

  const std::string& text() const;
  explicit operator bool() const { return bits_ != 0; }
  bool operator==(const Symbol&) const = default;
  bool operator==(std::string_view other) const { return text() == other; }
  size_t hash() const { return bits_; }

  bool is_permanent() const { return (bits_ & kCounted) == 0; }
  // Whether the name goes when this does, so that a cache may as well let go of it.
  bool is_last_holder() const { return !is_permanent() && entry()->use_count() == 1; }

 private:
  static constexpr uintptr_t kCounted = 1;

  const RefCounted* entry() const { return reinterpret_cast<const RefCounted*>(bits_ & ~kCounted); }

  uintptr_t bits_ = 0;
};

inline const std::string& to_text(const Symbol& symbol) { return symbol.text(); }

}  // namespace rl

template <>
struct std::hash<rl::Symbol> {
  size_t operator()(const rl::Symbol& symbol) const { return symbol.hash(); }
};
