#pragma once

#include "plan/plan_costs.h"

namespace rl {

// Every tuning constant by which the CPU's kernels are chosen, tiled and shared among threads. Each Target has its own.
// None of them decides whether a result is right. The defaults were measured on a Zen 3 with AVX2, and times are in
// cycles of one core.
struct CostModel : PlanCosts {
  // ---- Memory
  int64_t cache_bytes = 512 << 10;      // that one core has to itself
  double shared_cache_bytes = 8 << 20;  // beyond this, an array comes from main memory
  int64_t resident_bytes = 512 << 10;   // a right operand up to this size stays in a core's cache between row blocks
  double shared_cache_cycles_per_byte = 0.1;  // to write a byte, and read it on another core
  double memory_cycles_per_byte = 0.25;       // the same through main memory
  double prefetched_cycles_per_byte = 0.03;   // for a weight, which is fetched while other work goes on
  double weight_cycles_per_byte = 1.0 / 6;    // for a weight that is waited for, from main memory

  // ---- Threads
  double cycles_per_thread = 2000;  // to meet another thread, and move data to its core
  double cycles_for_team = 16000;   // a plan with less to share runs alone: waking the threads costs half as much
  double cycles_per_piece = 15000;  // less is not worth handing to another thread
  int64_t rows_per_thread = 16;     // with this many rows each, an uneven share hardly shows, so rows stay whole

  // ---- Loops
  double fold_cycles = 16;                     // to add up the lanes of a vector
  double transposed_load_cycles = 6;           // for a vector that is loaded as part of a square
  double serial_step_cycles = 3;               // for each element of a scan or a scatter that goes lane by lane
  double scattered_row_cycles = 20;            // to wait for a row at an offset that nothing predicts
  double fill_penalty = 4;                     // what is only written is not in the cache yet
  int64_t widest_unrolled_window = 7;          // wider pooling and depthwise windows stay loops, for compile time
  int64_t most_unrolled_window_terms = 250;    // the same for the size of the expression, times the window's
  int narrowest_sliding_window = 4;            // the weights of a smaller one stay in registers anyway
  size_t most_transposed_operands = 3;         // transposing takes long to compile
  int64_t fewest_transposed_elements = 2048;   // and so it must have enough to gain on
  int64_t elements_for_odd_vectors = 1 << 14;  // with fewer, a kernel for rows of 3 or 5 would not repay compiling

  // ---- The form of a product
  int64_t narrow_columns = 2;           // with no more, tiles would be mostly empty, so a multiply and a sum win
  int64_t too_few_rows_to_pack = 4;     // with no more, packing costs more than tiles save
  int64_t rows_worth_packing = 128;     // from here, packing pays even for an operand that could be read where it lies
  int64_t small_panel = 8192;           // unless a panel has no more elements than this, and so stays in the cache
  int64_t columns_worth_turning = 96;   // with these, a transposed left operand is read often enough to copy it
  int64_t widest_unturned_bytes = 512;  // unless its steps are no farther apart than this
  int64_t least_columns_per_row = 4;    // a narrower product keeps its sides, and with them its neighbours' layout
  double cycles_to_pack = 1.5;          // for each element
  double dot_load_penalty = 1.12;       // dot tiles load more for each multiply than packed ones
  double dot_fold_steps = 7;            // and end by adding up their lanes, which takes as long as this many steps
  double narrow_tile_penalty = 1.2;     // a tile that is one vector wide has few sums to hide the latency
  // A product that is this deep and has this few results is cut into parts along its depth, which threads can share.
  int64_t long_depth = 8192;
  int64_t few_product_results = 8192;
  int64_t most_product_parts = 16;

  // ---- Tiles
  int most_tile_rows = 8;                // each row needs a general register for its address
  int64_t multiply_latency = 8;          // in half cycles: a tile with fewer sums waits for them
  int other_height_percent = 94;         // another height means another kernel, so it must bring the time below this
  double other_width_ratio = 0.95;       // the same for another width
  int64_t minor_product = 1 << 24;       // with fewer multiplies, a product of activations keeps to one height
  int64_t kept_block_bytes = 256 << 10;  // of the left operand, which stay in the cache while all the panels pass
  int64_t fewest_kept_rows = 24;         // or the panels would be fetched too often
  int64_t chunk_bytes = 32 << 10;     // of the right operand that a block of tiles works through: the first-level cache
  int64_t dot_chunk_bytes = 3 << 10;  // the same for each row or column of dot products
  int64_t shallow_depth = 1024;       // up to here, a trip through memory for the epilogue would show
  uint8_t memory_streams = 4;         // side by side, so many runs arrive a third faster than one
  int64_t least_stream_panels = 4;    // with fewer for each stream after the first, they would end unevenly
  int64_t least_streamed_bytes = 48 << 10;
  int64_t streamed_piece_bytes = 512 << 10;  // shorter streams end before the processor has foreseen them
  size_t most_terms_in_registers = 20;       // a longer epilogue, written out for each sum, takes too long to compile

  // ---- Convolutions
  int64_t vectors_to_fill = 4;        // an axis of this many vectors wastes little in its last one
  int64_t shortest_depth_run = 8;     // a shorter innermost loop spends as long on starting as on its multiplies
  int64_t few_filters = 4;            // in a group: so many rows of a tile can share one load of the image
  int64_t load_bound_filters = 0;     // with no more, a tile along the filters waits for its loads
  int64_t vectors_of_row = 3;         // and one along rows of this many vectors does better
  int64_t vectors_of_batch = 8;       // a batch this long may take the vectors in place of the filters
  int64_t lines_worth_aligning = 16;  // a padded run of this many cache lines is filled out to whole ones
  int64_t most_inside_per_edge = 16;  // on a longer axis, leaving the padding out would not pay for the tests
  int64_t shortest_margin_run = 24;   // nor would it for a shorter run of the depth
  int64_t fewest_rows_alike = 3;      // nor if fewer of a tile's rows share a pixel
  double cycles_per_transformed_vector = 4;
  int64_t most_bytes_from_narrow = 4 << 20;  // that one layer's weights of 8 bits may be transformed into
  double least_winograd_gain = 1.15;         // the estimate is rough, and the transformed weights take memory
  int64_t forced_winograd_tile = 0;          // where 1 is the direct way; it is for finding the kernels of other sizes

  // ---- Pipelines
  int64_t least_link_bytes = 128 << 10;   // a smaller array stays in the cache from one kernel to the next anyway
  size_t longest_chain = 5;               // these three bound the time for the search
  int farthest_move = 8;                  // how many other steps a step may be moved past
  int64_t piece_size_steps = 12;          // each size of a piece that is tried is larger by one part in this many
  double cycles_per_stage = 400;          // to set up one kernel for one piece
  double cycles_per_carried_byte = 0.06;  // to copy the rows that a band takes over from the one before
};

}  // namespace rl
