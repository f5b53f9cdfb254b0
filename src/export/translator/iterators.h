#pragma once

#include "export/translator/builder.h"

namespace rl::translation {

// Iterators advance at translation time and never exist in the saved code. So each may be used only in the region that
// made it, where its position is known.
class Iterators {
 public:
  explicit Iterators(Builder& builder) : builder_(builder) {}

  // `sources` are the arguments that it was made from, as in zip(a, b).
  void track(const Value& iterator, std::span<const Value> sources);
  // It is an obstacle if the value is an iterator whose position is not known here.
  void check_use(const Value& value) const;
  // After a loop that may have ended early, the position of its iterator and of that one's sources is not known.
  void invalidate(const Value& value);

 private:
  struct Tracked {
    Value iterator;  // held, so that its address is not reused
    int region;
    Values sources;
  };

  Builder& builder_;
  std::unordered_map<const RefCounted*, Tracked> tracked_;
};

}  // namespace rl::translation
