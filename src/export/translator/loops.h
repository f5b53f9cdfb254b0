#pragma once

#include "export/translator/loop_writer.h"

namespace rl::translation {

// Unrolls a loop if it can, which is what lets `for layer in self.layers` have a static type in each round. A loop goes
// to the LoopWriter if its iterable or condition is unknown, or if unrolling would repeat too much code.
class Loops {
 public:
  Loops(const LoopWriter::Parts& parts, Iterators& iterators) : parts_(parts), iterators_(iterators) {}

  // `control` is the iterable or the first condition. The exits are Yields and Returns.
  Exits run(const Loop& loop, Value control, Values carried);

 private:
  enum class Step : uint8_t { Item, End, Raised };

  Exits unroll(const Loop& loop, Value control, Values carried);
  Step advance(const Value& iterable, Ref<Iterator>& iterator, bool may_have_left, Value& item);

  LoopWriter::Parts parts_;
  Iterators& iterators_;
  int64_t repeats_ = 1;  // how often the enclosing unrolled loops repeat the current code
};

}  // namespace rl::translation
