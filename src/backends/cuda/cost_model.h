#pragma once

#include <limits>

#include "plan/plan_costs.h"

namespace rl::cuda {

// The tuning constants for a GPU. None of them decides whether a result is right. They suit an H100.
struct CostModel : PlanCosts {
  CostModel() {
    // A product of many rows takes no longer than one of few, and each launch counts.
    most_rows_to_stack = 512;
    fewest_to_stack = 4;
    // This serves a CPU's transposing in registers.
    many_transposed_results = std::numeric_limits<int64_t>::max();
    small_pad_bytes = 8 << 20;
    // Each array in a kernel takes registers.
    most_fused_items = 64;
    most_repeats = 8;
    most_repeated_steps = 6;
  }

  int64_t threads_to_fill = 1 << 17;    // about half of those that can be resident
  int block_size = 256;                 // unless one row has more threads
  int largest_team = 512;               // leaves each thread 128 registers
  int64_t longest_lone_row = 16;        // one thread takes a row that is no longer
  int64_t usual_steps_along_row = 4;    // so many vectors in flight for each thread keep the memory busy
  int64_t most_resident_elements = 32;  // of a row, that a thread keeps in registers between its passes
  int64_t most_unrolled_terms = 1024;   // over all steps and lanes, which bounds compile time and registers
  int64_t fewest_reduction_parts = 3;   // fewer do not repay another launch
  int64_t fewest_steps_in_part = 8;
  int64_t most_generated_products = 1 << 20;  // of elements; a library's tiles take more with fewer loads
  int64_t fewest_steps_across_rows = 4;       // fewer do not repay joining the threads' results
  int64_t fewest_in_vectors = 1024;           // smaller work is over sooner with a thread for each element
  size_t most_terms_in_wide_vectors = 48;
  int64_t most_ordered_collisions = 8;  // one thread applies so many elements of a scatter sooner than atomics would
};

}  // namespace rl::cuda
