#pragma once

#include "vm/replay.h"

namespace rl {

// A record whose arguments, results and working memory all have fixed places, so that a run allocates nothing, takes no
// lock and makes no system call. The results are copied to the caller's tensors. Where the call replaces a tensor of a
// module, as in `self.state = step(x, self.state)`, the new values are copied over the old ones: nobody can tell, so
// long as only the module holds that tensor. One thread uses it at a time.
class PinnedReplay {
 public:
  // Null if the guards do not hold now, or else if `obstacle` says why, in words that follow "since it".
  static std::unique_ptr<PinnedReplay> make(std::shared_ptr<const Replay> replay, Arguments arguments,
                                            std::span<const Value> outputs, std::string& obstacle);

  // False, with nothing changed, if the call has to be made in the usual way.
  bool run();

 private:
  struct Copy {
    void run() const;

    Storage* from;
    IndexMap from_map;
    Replay::Weight to;
  };
  struct Launch {
    const Replay::Launch* recorded;
    Job job;
  };

  explicit PinnedReplay(std::shared_ptr<const Replay> replay) : replay_(std::move(replay)) {}

  // Each gives the obstacle, if there is one.
  const char* pin_memory(Replay::Match match);
  const char* pin_outputs(std::span<const Value> outputs);
  const char* pin_state();
  bool holds() const;

  std::shared_ptr<const Replay> replay_;
  std::vector<Ref<Storage>> storages_;  // of the memories
  std::vector<bool> is_made_;           // by a launch
  std::vector<Replay::Weight> given_;   // the arguments, and the state that is read
  std::vector<Replay::Contents> containers_;
  std::vector<uint64_t> versions_;  // of the holders
  std::vector<Launch> launches_;
  Ref<Buffer> arena_;
  std::vector<Copy> copies_;                                   // the outputs, and then the state
  std::vector<std::pair<const RefCounted*, int64_t>> counts_;  // of the references to the state, once we have ours
};

}  // namespace rl
