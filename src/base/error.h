#pragma once

#include <exception>
#include <string>
#include <string_view>

#include "base/source.h"
#include "base/text.h"

namespace rl {

// An error's type is the name of the Python exception that it becomes.
inline constexpr std::string_view kRuntimeError = "RuntimeError";
inline constexpr std::string_view kAttributeError = "AttributeError";
inline constexpr std::string_view kIndexError = "IndexError";
inline constexpr std::string_view kKeyError = "KeyError";
inline constexpr std::string_view kMemoryError = "MemoryError";
inline constexpr std::string_view kOverflowError = "OverflowError";
inline constexpr std::string_view kTypeError = "TypeError";
inline constexpr std::string_view kValueError = "ValueError";
inline constexpr std::string_view kZeroDivisionError = "ZeroDivisionError";
// A valid program that we cannot run. Scripts cannot catch it, since eager Python would not have raised it.
inline constexpr std::string_view kUnsupported = "Unsupported";

class Error : public std::exception {
 public:
  // Takes the stack of the running script, if there is one.
  Error(std::string_view type, std::string message);
  Error(std::string_view type, std::string message, CallStack stack);

  // The message, then the stack.
  const char* what() const noexcept override;

  std::string type;
  std::string message;
  CallStack stack;
  Ref<RefCounted> host_exception;  // the embedding language's own exception, where it raised this one

 private:
  mutable std::string report_;
};

[[noreturn]] void throw_error(std::string_view type, std::string message);

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail_as(std::string_view type, std::string_view pattern,
                                                    const Args&... args) {
  throw_error(type, rl::format(pattern, args...));
}

template <class... Args>
[[noreturn]] void fail(std::string_view pattern, const Args&... args) {
  fail_as(kRuntimeError, pattern, args...);
}

// A fault in source text, found before anything runs.
[[noreturn]] void fail_at(const Ref<const Source>& source, Span span, std::string message);

// Guards an invariant of our own, as opposed to a mistake of the user's.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) [[unlikely]] {
    fail_as(kUnsupported, "internal error in Rushlight, please report it: {}", invariant);
  }
}

// Whether `except base` catches `type`, among Python's built-in exceptions.
bool error_derives_from(std::string_view type, std::string_view base);
bool is_builtin_error(std::string_view type);

}  // namespace rl
