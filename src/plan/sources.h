#pragma once

#include "graph/executor.h"
#include "plan/group.h"

namespace rl {

// The buffers and the scalars that one launch uses.
struct LaunchOperands {
  // Adds to an argument the address of the buffer of `node`, or the bits of that Scalar.
  struct Patch {
    int argument;
    NodeId node;
  };

  RecycledVector<Patch> patches;
  // Pairs of buffers: each element of the first is read only where the same element of the second is written.
  RecycledVector<std::pair<NodeId, NodeId>> overwritable;
};

// Where the addresses and scalars that a plan's launches take come from, in each run.
class Sources {
 public:
  Sources() = default;
  // Places the temporaries, and makes each patch name a source in place of a node.
  Sources(const Graph& graph, const std::vector<Home>& homes, std::span<LaunchOperands* const> launches);

  size_t count() const { return sources_.size(); }
  int64_t arena_bytes() const { return arena_bytes_; }
  void resolve(const Job& job, std::span<std::byte* const> constants, const std::byte* arena,
               std::span<int64_t> values) const;
  std::string to_text() const;

 private:
  struct Source {
    enum class Kind : uint8_t { Arena, Output, Slot, Input, Scalar, Constant };

    Kind kind;
    int64_t index = 0;  // of the output, the slot, the recorded node or the constant
    int64_t offset = 0;
  };

  static Source of_leaf(const Node& leaf);

  std::vector<Source> sources_;
  int64_t arena_bytes_ = 0;
};

}  // namespace rl
