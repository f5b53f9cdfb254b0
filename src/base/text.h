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

// A format string, which the compiler checks against the arguments.
template <class... Args>
using Pattern = fmt::format_string<decltype(printable(std::declval<const Args&>()))...>;

// The one place where fmt's code is compiled, so that no library of its is needed.
std::string fill_pattern(fmt::string_view pattern, fmt::format_args arguments);

template <class... Args>
std::string format(Pattern<Args...> pattern, const Args&... args) {
  return
      [&](const auto&... shown) { return fill_pattern(pattern, fmt::make_format_args(shown...)); }(printable(args)...);
}

std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");

// A decimal number, whatever the locale. Beyond the range of a double it is infinite or zero.
double parse_real(const std::string& text);

}  // namespace rl
