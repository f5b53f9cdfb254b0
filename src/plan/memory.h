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
  struct Place {
    int donor;  // or -1 for the arena's own block
    int64_t offset;
  };

  std::vector<Place> places;
  int64_t bytes = 0;
};

// Places the temporaries in one block, so that those whose lives do not meet share memory. A donor is a block
// from elsewhere, which may be used after its last step.
Arena plan_memory(std::span<const Lifetime> lifetimes, std::span<const Lifetime> donors);

}  // namespace rl
