#pragma once

#include <functional>
#include <span>

#include "graph/graph.h"

// Steps of a plan that have no generated kernel: sorting, selection, Fourier transforms and matrix decompositions.
namespace rl {

// The threads that a step may use. Its result does not depend on their number.
struct Workers {
  // Calls work(begin, end) on ranges that cover [0, count). They run side by side if each item's `cycles` repay that.
  void for_ranges(int64_t count, double cycles, const std::function<void(int64_t begin, int64_t end)>& work) const;

  int threads = 1;
  void (*share_out)(size_t count, const std::function<void(size_t)>& work) = nullptr;
};

// For an ArgSort or a Routine, whose operands are row-major arrays.
void run_library_step(const Graph& graph, const Node& node, std::span<const std::byte* const> operands,
                      std::byte* result, const Workers& workers);

}  // namespace rl
