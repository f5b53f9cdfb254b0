#include "backends/cpu/tile_shapes.h"

#include <algorithm>

#include "base/shape.h"

namespace rl {
namespace {

double cost_of(const Target& target, TileShape tile, int64_t rows, int64_t vectors) {
  return static_cast<double>(ceil_div(rows, tile.rows)) *
         static_cast<double>(ceil_div(vectors, tile.vectors) * tile_step_cost(target, tile.rows, tile.vectors));
}

}  // namespace

int max_tile_rows(const Target& target, int vectors) {
  return std::min((target.vector_registers - vectors - 1) / vectors, target.costs.most_tile_rows);
}

int64_t tile_step_cost(const Target& target, int64_t rows, int64_t vectors) {
  return std::max({rows * vectors, rows + vectors, target.costs.multiply_latency}) + 1;
}

bool has_short_tile(const Target& target, TileShape tile) {
  return tile.rows >= 6 && tile.rows == max_tile_rows(target, tile.vectors);
}

int64_t strip_step_cost(const Target& target, TileShape tile, int64_t rows) {
  const int64_t left_over = rows % tile.rows;
  const int64_t last = has_short_tile(target, tile) && left_over <= tile.rows / 2 ? tile.rows / 2 : tile.rows;
  return rows / tile.rows * tile_step_cost(target, tile.rows, tile.vectors) +
         (left_over > 0 ? tile_step_cost(target, last, tile.vectors) : 0);
}

int choose_tile_rows(const Target& target, int64_t rows, int vectors) {
  if (rows == 1) return 1;
  const int most = max_tile_rows(target, vectors);
  int best = most;
  for (const int height : {most - 1, 4}) {
    if (height < most && 100 * strip_step_cost(target, {height, vectors}, rows) <
                             target.costs.other_height_percent * strip_step_cost(target, {best, vectors}, rows)) {
      best = height;
    }
  }
  return best;
}

int choose_tile_vectors(const Target& target, DType dtype, int64_t rows, int64_t columns, bool fixed_shape) {
  const int64_t needed = ceil_div(columns, target.lanes(dtype));
  const int usual = target.vector_registers / 8;
  const auto cost = [&](int vectors) {
    const int height = rows > 0 ? choose_tile_rows(target, rows, vectors) : max_tile_rows(target, vectors);
    return cost_of(target, {height, vectors}, rows > 0 ? rows : 1 << 20, needed);
  };
  int best = usual;
  for (int vectors = usual + 1; vectors > 0; --vectors) {
    const bool allowed = fixed_shape || (usual % vectors == 0 && needed <= vectors);
    if (allowed && cost(vectors) < target.costs.other_width_ratio * cost(best)) best = vectors;
  }
  return best;
}

TileShape choose_dot_tile(const Target& target, int64_t rows, int64_t columns) {
  if (rows == 1) return {1, 8};
  const bool is_roomy = target.vector_registers >= 32;
  TileShape best{is_roomy ? 4 : 3, 4};
  const TileShape narrow{is_roomy ? 6 : 4, 3};
  return cost_of(target, narrow, rows, columns) < target.costs.other_width_ratio * cost_of(target, best, rows, columns)
             ? narrow
             : best;
}

}  // namespace rl
