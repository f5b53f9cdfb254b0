#pragma once

#include <array>
#include <atomic>

#include "ir/function.h"

namespace rl {

class References;

// Compiles one loop to machine code once it has run often enough, if it works on plain numbers (loop_program.h). It
// keeps a version for each of a few combinations of types. Threads share it.
class HotLoop {
 public:
  // The interpreter's state at the start of an iteration.
  struct State {
    const Function& function;
    const Instruction& loop;
    std::span<const Value> registers;
    std::span<Value> carried;
    const Range* range;  // of a `for`
    uint64_t& position;
  };

  HotLoop() = default;
  HotLoop(const HotLoop&) = delete;
  HotLoop& operator=(const HotLoop&) = delete;
  ~HotLoop();

  // Counts interpreted iterations, including those of inner loops.
  void warm(uint32_t rounds);
  bool is_hot() const { return heat_.load(std::memory_order_relaxed) >= kHot; }
  // Runs as many iterations as it can, possibly none, and updates `state`. Returns true if the loop has ended.
  bool run(const State& state);
  void list_references(References& references) const;

 private:
  struct Version;
  // Interpreting this many iterations takes about as long as compiling.
  static constexpr int64_t kHot = 2000;

  const Version* version_for(const State& state, std::vector<int64_t>& words);

  std::atomic<int64_t> heat_{0};
  std::atomic<int64_t> setback_{kHot};
  std::array<std::atomic<const Version*>, 4> versions_{};
};

// How many loop iterations the interpreter has run on this thread. It wraps around.
uint32_t& interpreted_rounds();

}  // namespace rl
