// Counts points in the cells of a grid. A bin holds its lower edge, and the last one its upper edge too.
#include <cmath>

#include "graph/views.h"
#include "ops/python/python.h"
#include "ops/tensor/elementwise.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/rearranging.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

using Input = const Tensor&;
using Tensors = std::vector<Tensor>;
using Bounds = std::optional<std::vector<double>>;

// One row for each point.
Tensor points_of(Input x) {
  if (!is_floating(x.dtype())) refuse_dtype("histogram", x.dtype());
  if (x.rank() < 2) fail("histogramdd: the input needs at least 2 dimensions, but it has shape {}", x.sizes());
  return flatten(detached(x), 0, -2);
}

Tensor even_edges(Input coordinates, int64_t bins, const double* bounds) {
  if (bins <= 0) fail("histogram: the number of bins must be positive, not {}", bins);
  double low = bounds ? bounds[0] : 0;
  double high = bounds ? bounds[1] : 1;
  if (!bounds && coordinates.numel() > 0) {
    const Tensor least = reduce(Prim::ReduceMin, coordinates, {0}, false);
    high = reduce(Prim::ReduceMax, coordinates, {0}, false).item().to_double();
    low = least.item().to_double();
  }
  if (!std::isfinite(low) || !std::isfinite(high) || low > high) {
    fail("histogram: cannot make bins from {} to {}", low, high);
  }
  const double margin = low == high ? 0.5 : 0;
  std::vector<Value> arguments{low - margin, high + margin, checked_add(bins, 1), coordinates.dtype()};
  const Symbol keyword("dtype");
  return find_operator("aten::linspace").call({arguments, {&keyword, 1}}).as_tensor();
}

Tensors even_grid(Input points, const Dims& bins, const Bounds& bounds) {
  const int64_t axes = points.size(1);
  if (std::ssize(bins) != axes || (bounds && std::ssize(*bounds) != 2 * axes)) {
    fail("histogram: each of the {} coordinates needs a number of bins, and two bounds if any has them", axes);
  }
  Tensors edges;
  for (int64_t axis = 0; axis < axes; ++axis) {
    edges.push_back(even_edges(select(points, 1, axis), bins[axis], bounds ? &(*bounds)[2 * axis] : nullptr));
  }
  return edges;
}

Tensor counted(Input points, const Tensors& edges, Input weights, bool is_density) {
  if (std::ssize(edges) != points.size(1)) fail("histogramdd: each of the {} coordinates needs edges", points.size(1));
  if (weights && (weights.dtype() != points.dtype() || weights.numel() != points.size(0))) {
    fail("histogram: there must be one {} weight for each of the {} points", points.dtype(), points.size(0));
  }
  Dims shape;
  Tensor cell = full({points.size(0)}, 0, DType::Int64);
  Tensor inside = full({points.size(0)}, true, DType::Bool);
  for (Input line : edges) {
    if (line.rank() != 1 || line.numel() < 2 || line.dtype() != points.dtype()) {
      fail("histogram: the edges must be a {} vector of at least 2 elements, not {}{}", points.dtype(), line.dtype(),
           line.sizes());
    }
    const Tensor x = select(points, 1, std::ssize(shape));
    shape.push_back(line.numel() - 1);
    inside = inside & (x >= select(line, 0, 0)) & (x <= select(line, 0, -1));
    cell = cell * shape.back() + search_sorted(slice(line, 0, 1, -1), x, true);
  }
  // Sums of ones in float32 would stop growing at 2 ** 24.
  const Tensor added = cast(weights ? where(inside, flatten(detached(weights)), 0) : inside, DType::Float64);
  Tensor counts = view(scatter(full({check_shape(shape)}, 0, DType::Float64), Tensors{cell}, added, Prim::Add), shape);
  if (is_density) counts = counts / sum_of_all(counts);
  for (int64_t axis = 0; is_density && axis < counts.rank(); ++axis) {
    const Tensor widths = slice(edges[axis], 0, 1, INT64_MAX) - slice(edges[axis], 0, 0, -1);
    counts = counts / with_trailing_axes(widths, counts.rank() - axis - 1);
  }
  return cast(counts, points.dtype());
}

Tensors copies_of(Tensors edges) {
  for (Tensor& line : edges) line = contiguous_copy(detached(line));
  return edges;
}

Tensor single_coordinates(Input x) { return points_of(unsqueeze(flatten(x), 1)); }

Value on_line(Input x, const Tensors& edges, Input weights, bool is_density) {
  if (weights && weights.sizes() != x.sizes()) fail("histogram: the weights must have shape {}", x.sizes());
  return Value::tuple({counted(single_coordinates(x), edges, weights, is_density), edges[0]});
}

Value on_grid(Input x, const Tensors& edges, Input weights, bool is_density) {
  return Value::tuple({counted(points_of(x), edges, weights, is_density), box(edges)});
}

#define RL_WEIGHTS "Tensor? weight=None, bool density=False) -> (Tensor hist, "

const Operators operators{
    {"histogram(Tensor self, Tensor bins, *, " RL_WEIGHTS "Tensor bin_edges)",
     +[](Input x, Input edges, Input weights, bool is_density) {
       return on_line(x, copies_of({edges}), weights, is_density);
     },
     kNoGradient | kExactOut},
    {"histogram(Tensor self, int bins=100, *, float[]? range=None, " RL_WEIGHTS "Tensor bin_edges)",
     +[](Input x, int64_t bins, const Bounds& bounds, Input weights, bool is_density) {
       return on_line(x, even_grid(single_coordinates(x), {bins}, bounds), weights, is_density);
     },
     kNoGradient | kExactOut},
    {"histogramdd(Tensor self, int bins, float[]? range=None, " RL_WEIGHTS "Tensor[] bin_edges)",
     +[](Input x, int64_t bins, const Bounds& bounds, Input weights, bool is_density) {
       return on_grid(x, even_grid(points_of(x), Dims(x.size(-1), bins), bounds), weights, is_density);
     },
     kNoGradient},
    {"histogramdd(Tensor self, int[] bins, float[]? range=None, " RL_WEIGHTS "Tensor[] bin_edges)",
     +[](Input x, const Dims& bins, const Bounds& bounds, Input weights, bool is_density) {
       return on_grid(x, even_grid(points_of(x), bins, bounds), weights, is_density);
     },
     kNoGradient},
    {"histogramdd(Tensor self, Tensor[] bins, float[]? range=None, " RL_WEIGHTS "Tensor[] bin_edges)",
     +[](Input x, const Tensors& edges, const Bounds& /*bounds*/, Input weights, bool is_density) {
       return on_grid(x, copies_of(edges), weights, is_density);
     },
     kNoGradient},
};

#undef RL_WEIGHTS

}  // namespace
}  // namespace rl
