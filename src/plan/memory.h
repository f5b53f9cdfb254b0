#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace rl {

// A temporary that is used from step `first` to step `last`.
struct Lifetime {
  int64_t bytes;
  int first;
  int last;
};

struct Arena {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

// Places the temporaries in one block, so that those whose lives do not meet share memory.
Arena plan_memory(std::span<const Lifetime> lifetimes);

}  // namespace rl
