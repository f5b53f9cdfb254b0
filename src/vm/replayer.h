#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_set>

#include "base/source.h"
#include "runtime/value.h"

namespace rl {

class InnerReplays;
struct Replay;

// Why a call cannot be replayed. The reason is empty if it can.
struct ReplayObstacle {
  std::string reason;  // completes a sentence that ends in "since it ..."
  Ref<const Site> site;
};

// Calls a function from outside. It records a warm call, and replays later calls that pass its guards (replay.h).
class Replayer {
 public:
  Replayer() = default;
  // A copy starts afresh.
  Replayer(const Replayer& /*other*/) {}
  Replayer& operator=(const Replayer&) = delete;
  ~Replayer();

  Value call(const Value& callee, Arguments arguments);
  // The records that might serve the call.
  std::vector<std::shared_ptr<const Replay>> records_for(const Value& callee, Arguments arguments);
  // Interprets the call, and finds out whether later ones like it could be replayed.
  static Value call_to_explain(const Value& callee, Arguments arguments, ReplayObstacle& obstacle);
  // How many calls have been replayed in the whole process.
  static int64_t replayed_calls();
  // Drops all records. They keep objects alive through references that the host's garbage collector cannot see.
  static void forget_all();

  // A call borrows the records of the calls within it, so that threads need no lock for each. Null until one `must`.
  std::shared_ptr<InnerReplays> borrow_inner(bool must);
  void give_back_inner(std::shared_ptr<InnerReplays> inner);

 private:
  struct Entry {
    uint64_t signature;  // of the arguments, so that the records for other sizes cost nothing
    std::shared_ptr<const Replay> replay;
  };
  using Replays = std::vector<Entry>;

  bool is_time_to_record(uint64_t signature);
  Value record(const Value& callee, Arguments arguments, uint64_t signature);
  std::shared_ptr<const Replays> replays();
  void keep(std::shared_ptr<const Replays> replays);

  // Never destroy a record under this lock: that may run the host's code, or wait for the host's lock.
  std::mutex mutex_;
  bool is_listed_ = false;
  std::shared_ptr<const Replays> replays_;  // newest first
  std::atomic<int> trust_{0};  // in the outcomes of decisions; once it is negative, calls that make any are interpreted
  std::unordered_set<uint64_t> signatures_;  // that have been seen
  std::atomic<bool> has_inner_{false};
  std::vector<std::shared_ptr<InnerReplays>> idle_inner_;
  int misses_ = 0;
  int patience_ = 1;  // how many misses come before a recording; it grows while recordings go unused
};

}  // namespace rl
