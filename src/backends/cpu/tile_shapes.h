#pragma once

#include "backends/cpu/kernels/kernel.h"

// What register tiles cost, and which suit a product.
namespace rl {

struct TileShape {
  int rows;
  int vectors;  // in each row
};

// The most rows that a tile of `vectors` columns can hold in registers.
int max_tile_rows(const Target& target, int vectors);
// The time for one step of depth, in half cycles, on two multipliers and two load ports.
int64_t tile_step_cost(const Target& target, int64_t rows, int64_t vectors);
// The tallest tiles come with one of half the height, for the rows that are left over.
bool has_short_tile(const Target& target, TileShape tile);
// The time for one step of depth in all the tiles that these rows take.
int64_t strip_step_cost(const Target& target, TileShape tile, int64_t rows);
// Few heights are offered, so that few kernels serve every number of rows.
int choose_tile_rows(const Target& target, int64_t rows, int vectors);
// A shape that may change keeps to few widths, so that it needs few kernels. `rows` is 0 if they are many or unknown.
int choose_tile_vectors(const Target& target, DType dtype, int64_t rows, int64_t columns, bool fixed_shape);
// For vectors that run along the depth, so that each holds one column.
TileShape choose_dot_tile(const Target& target, int64_t rows, int64_t columns);

}  // namespace rl
