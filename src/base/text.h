#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <vector>

namespace rl {

// Our own types become printable by overloading to_text, which spares every file fmt's heavy headers.
template <class T>
decltype(auto) printable(const T& value) {
  if constexpr ((std::is_class_v<T> || std::is_enum_v<T>) && requires { to_text(value); }) {
    return to_text(value);
  } else {
    return (value);
  }
}

template <class... Args>
std::string format(std::string_view pattern, const Args&... args) {
  return
      [&](const auto&... shown) { return fmt::vformat(pattern, fmt::make_format_args(shown...)); }(printable(args)...);
}

std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");

// A decimal number, whatever the locale. Beyond the range of a double it is infinite or zero.
double parse_real(const std::string& text);

void append_utf8(std::string& text, char32_t code_point);

}  // namespace rl
