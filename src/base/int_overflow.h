#pragma once

#include "base/error.h"

// Our ints have 64 bits, where Python's have no limit. So a program must not catch their OverflowError: its handler
// would take a path that Python never takes.
namespace rl {

inline constexpr std::string_view kIntOverflowReason = " overflows: an int has 64 bits";

template <class... Args>
[[noreturn]] void fail_int_overflow(Pattern<Args...> pattern, const Args&... args) {
  fail_as(kOverflowError, "{}{}", rl::format(pattern, args...), kIntOverflowReason);
}

// It goes by the message, which is all that is left of an error that has passed through Python.
inline bool is_int_overflow(const Error& error) {
  return error.type == kOverflowError && error.message.find(kIntOverflowReason) != std::string::npos;
}

}  // namespace rl
