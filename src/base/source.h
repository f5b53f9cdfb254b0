#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/ref.h"
#include "base/symbol.h"

namespace rl {

struct Source : RefCounted {
  // Line endings become "\n", and a byte order mark is dropped.
  Source(std::string name, std::string_view text, int first_line = 1, bool library = false);

  std::string name;
  std::string text;
  int first_line;
  bool library;  // not the user's own code, so reports point at its caller
};

// A range of bytes in a source.
struct Span {
  uint32_t begin = 0;
  uint32_t end = 0;
};

// A place in a function. Inlined code remembers the call that it replaced.
struct Site : RefCounted {
  Site(Ref<const Source> source, Span span, Symbol function = {}, Ref<const Site> inlined_at = nullptr)
      : source(std::move(source)), span(span), function(function), inlined_at(std::move(inlined_at)) {}

  int line() const;
  std::string line_text() const;
  // The file, line and function, then the line itself with the span underlined.
  std::string excerpt() const;

  Ref<const Source> source;
  Span span;
  Symbol function;
  Ref<const Site> inlined_at;
};

// Innermost first.
using CallStack = std::vector<Ref<const Site>>;

// Where each running function stands. A thread's frames form a list that lives on its stack.
class CallFrame {
 public:
  CallFrame();
  CallFrame(const CallFrame&) = delete;
  CallFrame& operator=(const CallFrame&) = delete;
  ~CallFrame();

  static bool is_running();
  static CallStack stack();
  // The innermost site outside library code, or else the innermost one.
  static Ref<const Site> user_site();

  const Site* site = nullptr;

 private:
  CallFrame* caller_;
};

}  // namespace rl
