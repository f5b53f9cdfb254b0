#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace rl {

// An interned name: compared and hashed by address.
class Symbol {
 public:
  Symbol() = default;
  explicit Symbol(std::string_view text);

  const std::string& text() const;
  explicit operator bool() const { return text_ != nullptr; }
  bool operator==(const Symbol&) const = default;
  bool operator==(std::string_view other) const { return text() == other; }
  size_t hash() const { return std::hash<const void*>()(text_); }

 private:
  const std::string* text_ = nullptr;
};

inline const std::string& to_text(Symbol symbol) { return symbol.text(); }

}  // namespace rl

template <>
struct std::hash<rl::Symbol> {
  size_t operator()(rl::Symbol symbol) const { return symbol.hash(); }
};
