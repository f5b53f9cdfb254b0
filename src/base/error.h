#pragma once

#include <stdexcept>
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
inline constexpr std::string_view kOverflowError = "OverflowError";
inline constexpr std::string_view kTypeError = "TypeError";
inline constexpr std::string_view kValueError = "ValueError";
inline constexpr std::string_view kZeroDivisionError = "ZeroDivisionError";
// A valid program that we cannot run. Scripts cannot catch it, since eager Python would not have raised it.
inline constexpr std::string_view kUnsupported = "Unsupported";
// The caller has stopped the call. Scripts cannot catch that either.
inline constexpr std::string_view kCancelled = "Cancelled";
// Both a MemoryError, which Python raises for a list, and a RuntimeError, which PyTorch raises for a tensor.
inline constexpr std::string_view kMemoryError = "OutOfMemoryError";

class Error : public std::exception {
 public:
  // Takes the stack of the running script, if there is one.
  Error(std::string_view type, std::string message);
  Error(std::string_view type, std::string message, CallStack stack);

  // The message, then the stack.
  const char* what() const noexcept override;
  bool is_catchable() const { return type != kUnsupported && type != kCancelled; }
  // Whether it says nothing about the program, so that code which only tries something out must pass it on.
  bool is_external() const {
    return is_from_signal || type == kCancelled || type == kMemoryError || type == "KeyboardInterrupt";
  }

  std::string type;
  std::string message;
  CallStack stack;
  Ref<RefCounted> host_exception;  // the embedding language's own exception, where it raised this one
  bool is_from_signal = false;

 private:
  mutable std::string report_;
};

[[noreturn]] void throw_error(std::string_view type, std::string message);

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail_as(std::string_view type, Pattern<Args...> pattern,
                                                    const Args&... args) {
  throw_error(type, rl::format(pattern, args...));
}

template <class... Args>
[[noreturn]] void fail(Pattern<Args...> pattern, const Args&... args) {
  fail_as(kRuntimeError, pattern, args...);
}

// Runs `work`, and makes an Error of the standard library's ways to say that memory has run out.
template <class Work>
auto with_memory_errors(const Work& work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    throw_error(kMemoryError, "out of memory");
  } catch (const std::length_error&) {
    throw_error(kMemoryError, "out of memory");
  }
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
