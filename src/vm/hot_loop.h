#pragma once

#include <array>
#include <atomic>

#include "ir/function.h"

namespace rl {

class References;

// The machine code of one loop, once that has run often enough and if it works on plain numbers. Threads share it.
class HotLoop {
 public:
  // A loop at the start of a round.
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

  // Counts rounds that the interpreter has taken, with those of inner loops.
  void warm(uint32_t rounds);
  bool is_hot() const { return heat_.load(std::memory_order_relaxed) >= kHot; }
  // Takes as many rounds as it can, which may be none. True if the loop has ended.
  bool run(const State& state);
  void list_references(References& references) const;

 private:
  struct Version;
  // As long as compiling takes.
  static constexpr int64_t kHot = 2000;

  const Version* version_for(const State& state, std::vector<int64_t>& words);

  std::atomic<int64_t> heat_{0};
  std::atomic<int64_t> setback_{kHot};
  std::array<std::atomic<const Version*>, 4> versions_{};
};

// How many rounds of loops the interpreter has taken on this thread. It wraps.
uint32_t& interpreted_rounds();

}  // namespace rl
