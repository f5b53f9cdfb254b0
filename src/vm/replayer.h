#pragma once

#include <memory>
#include <mutex>

#include "ir/value.h"

namespace rl {

struct Replay;

// A way in from outside. A warm call is recorded, and later ones like it skip the interpreter.
class Replayer {
 public:
  Replayer() = default;
  // A copy starts afresh.
  Replayer(const Replayer& /*other*/) {}
  Replayer& operator=(const Replayer&) = delete;
  ~Replayer() = default;

  Value call(const Value& callee, Arguments arguments);
  // In the whole process.
  static int64_t replayed_calls();

 private:
  using Replays = std::vector<std::shared_ptr<const Replay>>;

  bool is_time_to_record();

  std::mutex mutex_;
  std::shared_ptr<const Replays> replays_;  // newest first
  int misses_ = 0;
  int patience_ = 1;  // how many misses come before a recording; it grows while recordings go unused
};

}  // namespace rl
