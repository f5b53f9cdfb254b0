#pragma once

#include "graph/executor.h"
#include "plan/constants.h"
#include "plan/launch.h"

namespace rl {

// Where the addresses and scalars that a plan's launches take come from, in each run.
class Sources {
 public:
  Sources() = default;
  // Places the temporaries, and makes each patch name a source in place of a node.
  Sources(const Graph& graph, const std::vector<Home>& homes, std::span<Launch> launches,
          std::span<const ConstantFolder::Result> constants);

  size_t count() const { return sources_.size(); }
  int64_t arena_bytes() const { return arena_bytes_; }
  void resolve(const Job& job, const Buffer& arena, std::span<int64_t> values) const;
  std::string to_text() const;

 private:
  struct Source {
    enum class Kind : uint8_t { Arena, Output, Slot, Input, Scalar, Fixed };

    Kind kind;
    int64_t index = 0;  // of the output, the slot or the recorded node
    int64_t offset = 0;
  };

  static Source of_leaf(const Node& leaf, std::span<const ConstantFolder::Result> constants);

  std::vector<Source> sources_;
  int64_t arena_bytes_ = 0;
};

}  // namespace rl
