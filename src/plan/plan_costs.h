#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace rl {

// The tuning constants of the steps that every device shares. A device's own cost model extends this one, and sets them
// as suits it. None of them decides whether a result is right. The defaults were measured on a Zen 3 CPU.
struct PlanCosts {
  // Stacking products with one matrix.
  int64_t most_rows_to_stack = 32;  // a taller product fills its tiles alone
  size_t fewest_to_stack = 8;       // fewer launches do not repay the copy that joins their operands

  // A weight with fewer elements is decoded once and kept wide, since it stays in the cache either way.
  int64_t least_narrow_weight = 1 << 14;

  // A graph whose sizes keep changing is cut into stages if it has this many nodes, and at most one in so many varies.
  int64_t fewest_staged_nodes = 48;
  int64_t nodes_per_varying_one = 2;

  // Layouts.
  int64_t most_repeats_to_follow = 16;  // an operand that is broadcast further is too small to choose a layout
  int64_t long_gathered_row = 64;       // such rows are read as fast from a table as from a folded copy

  // If set, a float32 sum that is longer goes in float64, and no other does. It is for finding the kernels of other
  // sizes.
  std::optional<int64_t> forced_longest_sum = std::nullopt;

  // A reduction that is this long and has this few results is cut into parts, which threads can share.
  int64_t long_reduction = 1 << 15;
  int64_t few_reduction_results = 3;
  int64_t most_reduction_parts = 64;
  int64_t shortest_reduction_part = 1;
  // A reduction down the columns of an array of this many bytes goes band by band.
  int64_t least_banded_bytes = 3 << 19;
  int64_t band_bytes = 64 << 10;
  int64_t fewest_rows_in_band = 16;  // or the bands' results would be a large array too

  // Fusion.
  size_t most_fused_items = 96;  // bounds compile time, and cuts an unrolled loop into pieces that share kernels
  size_t most_repeats = 4;       // of a cheap node, in place of storing it
  int64_t most_repeated_steps =
      0;  // behind such a node; with none, it must be one step from an array that is stored anyway
  int64_t least_repeated_bytes = 256 << 10;  // a smaller array is still in the cache when it is read
  int64_t small_pad_bytes = 192 << 10;       // filling this much whole takes about as long as a launch for each edge
  // A reduction stays apart from consumers in another layout, so that they can be transposed in blocks, only if the
  // axis is this long and the results this many. Less is not worth a launch.
  int64_t long_transposed_run = 16;
  int64_t many_transposed_results = 1 << 15;

  int64_t least_early_saving = 64 << 10;  // freeing fewer bytes is not worth a change in what the caches hold
  int64_t tiny_work = 1 << 14;  // the plain evaluator does this many steps far sooner than one kernel compiles
};

}  // namespace rl
