#pragma once

#include <memory>
#include <unordered_map>

#include "runtime/value.h"

namespace rl {

class Code;
class Replayer;

// An object that tells no watcher of its reads while it is fresh (Watcher::Asker::is_fresh).
struct Exposable {
  virtual ~Exposable() = default;
  // Makes it an object like any other of the host's, so that a call within the one that made it can be recorded.
  virtual void expose() = 0;
};

// Replays calls that are made within a call, and whose arguments or state change each time, as `start` does in
//
//   for start in range(count):
//       for layer, kept in zip(layers, cache): x = layer(x, kept, start)
//
// Such a call ends the fusion of what is around it. So this begins only once the planner has had to cut the program's
// graphs for their changing sizes. One thread uses it at a time.
class InnerReplays {
 public:
  // For the length of an interpreted call from outside, whose replayer keeps the records.
  class Scope {
   public:
    explicit Scope(Replayer& owner);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    friend InnerReplays;

    Replayer& owner_;
    std::shared_ptr<InnerReplays> replays_;
    int64_t staged_before_;
    Scope* outer_;
  };

  // Runs the code of `callee`, or replays it.
  static Value run(Object& callee, const Code& code, std::vector<Value> parameters);
  // How many calls have been replayed so in the whole process.
  static int64_t replayed_calls();

 private:
  class Track;

  std::shared_ptr<Track> track_of(const Code& code, std::span<const Value> parameters);

  std::unordered_map<uint64_t, std::shared_ptr<Track>> tracks_;  // by code and receiver
};

}  // namespace rl
