#pragma once

#include "runtime/protocol.h"

namespace rl {

// Held for each part of a value that is walked as a tree. A container that is shared is walked at each use, so a few
// of them can stand for more parts than could ever be visited. That is an obstacle.
class WalkGuard {
 public:
  explicit WalkGuard(const Value& part);
  WalkGuard(const WalkGuard&) = delete;
  WalkGuard& operator=(const WalkGuard&) = delete;
  ~WalkGuard();

 private:
  RecursionGuard depth_;
};

}  // namespace rl
