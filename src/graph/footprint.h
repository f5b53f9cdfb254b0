#pragma once

#include <map>

#include "graph/tensor.h"

namespace rl {

// The memory that some storages cover. It finds an overlap in logarithmic time.
class Footprint {
 public:
  void add(const Storage& storage);
  // Whether it shares memory with a member other than itself.
  bool overlaps_another(const Storage& storage) const;
  void clear() { runs_.clear(); }

 private:
  // Members that overlap make one run.
  struct Run {
    const std::byte* begin;
    const Storage* only_member;  // or null
  };

  std::map<const std::byte*, Run> runs_;  // by their ends
};

}  // namespace rl
