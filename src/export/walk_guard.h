#pragma once

#include "runtime/protocol.h"

namespace rl {

// Bounds a recursive walk over a value: hold one while visiting each part. A shared container is visited once for each
// reference to it, so `a = [a, a]` done 40 times would take 2^40 steps. Too many repeated visits are an Obstacle.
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
