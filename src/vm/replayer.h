#pragma once

#include <memory>
#include <mutex>

#include "base/source.h"
#include "runtime/value.h"

namespace rl {

struct Replay;

// Why a call cannot be replayed. The reason is empty if it can.
struct ReplayObstacle {
  std::string reason;  // follows "since it"
  Ref<const Site> site;
};

// A way in from outside. A warm call is recorded, and later ones like it skip the interpreter.
class Replayer {
 public:
  Replayer() = default;
  // A copy starts afresh.
  Replayer(const Replayer& /*other*/) {}
  Replayer& operator=(const Replayer&) = delete;
  ~Replayer();

  Value call(const Value& callee, Arguments arguments);
  // Interprets the call, and finds out whether later ones like it could be replayed.
  static Value call_to_explain(const Value& callee, Arguments arguments, ReplayObstacle& obstacle);
  // In the whole process.
  static int64_t replayed_calls();
  // A record holds the objects that its call met, where the host's collector cannot see them.
  static void forget_all();

 private:
  using Replays = std::vector<std::shared_ptr<const Replay>>;

  bool is_time_to_record();
  std::shared_ptr<const Replays> replays();
  void keep(std::shared_ptr<const Replays> replays);

  std::mutex mutex_;  // no record is released under it, since that may run the host's code, or wait for its lock
  bool is_listed_ = false;
  std::shared_ptr<const Replays> replays_;  // newest first
  int misses_ = 0;
  int patience_ = 1;  // how many misses come before a recording; it grows while recordings go unused
};

}  // namespace rl
