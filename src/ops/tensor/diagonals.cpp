// Diagonals and triangles of matrices.
#include "graph/views.h"
#include "ops/tensor/creation.h"
#include "ops/tensor/elementwise.h"
#include "ops/tensor/memory_format.h"
#include "ops/tensor/rearranging.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

using Input = const Tensor&;
using Tensors = std::vector<Tensor>;

Tensor diag_embed(Input x, int64_t offset, int64_t row_axis, int64_t column_axis) {
  const int64_t rank = x.rank() + 1;
  if (wrap_axis(row_axis, rank) == wrap_axis(column_axis, rank)) {
    fail("diag_embed: dim1 and dim2 are the same dimension");
  }
  if (offset < -kMaxElements || offset > kMaxElements) fail("diag_embed: offset {} is too large", offset);
  const Tensor by_column = pad_axis(x, -1, std::max<int64_t>(offset, 0), std::max<int64_t>(-offset, 0));
  const Tensor steps = iota(by_column.size(-1));
  const Tensor matrices =
      apply(Prim::Select, x.dtype(), {eq(steps - unsqueeze(steps, 1), offset), unsqueeze(by_column, -2), number(0)});
  return as_contiguous(move_axes(matrices, {-2, -1}, {row_axis, column_axis}));
}

Tensor diag(Input x, int64_t offset) {
  if (x.rank() != 1 && x.rank() != 2) fail("diag: expected a vector or a matrix, but got shape {}", x.sizes());
  return x.rank() == 1 ? diag_embed(x, offset, 0, 1) : contiguous_copy(diagonal(x, offset, 0, 1));
}

Tensor trace(Input x) {
  if (x.rank() != 2) fail("trace: expected a matrix, but got shape {}", x.sizes());
  return sum_of_all(accumulable(diagonal(x, 0, 0, 1)));
}

// With `wrap`, the diagonal of a tall matrix starts again after each square and one more row.
Tensor fill_diagonal(Input x, Scalar value, bool wrap) {
  if (x.rank() < 2 || (x.rank() > 2 && std::ranges::count(x.sizes(), x.size(0)) != x.rank())) {
    fail("fill_diagonal_: expected a matrix, or more dimensions of one size, but got shape {}", x.sizes());
  }
  check_fits("fill_diagonal_", value, x.dtype());
  for (int64_t row = 0; row < x.size(0) && (wrap || row == 0); row += x.size(1) + 1) {
    Tensor line = slice(x, 0, row, x.size(0));
    while (line.rank() > 1) line = diagonal(line, 0, 0, 1);
    assign(line, number(value));
  }
  return x;
}

Tensor block_diag(const Tensors& blocks) {
  if (blocks.empty()) return full({1, 0}, 0, default_dtype());
  const auto width_of = [](Input x) { return x.rank() == 0 ? 1 : x.size(-1); };
  int64_t total = 0;
  for (const Tensor& x : blocks) total += width_of(x);
  Tensors rows;
  int64_t start = 0;
  for (const Tensor& x : blocks) {
    if (x.rank() > 2) fail("block_diag: a block has at most 2 dimensions, but one has shape {}", x.sizes());
    rows.push_back(pad_axis(x.rank() == 2 ? x : view(x, {1, width_of(x)}), 1, start, total - start - width_of(x)));
    start += width_of(x);
  }
  return cat(rows, 0);
}

const Operators operators{
    {"diag(Tensor self, int diagonal=0) -> Tensor", diag, kExactOut | OnComplex::IntoParts},
    {"diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1) -> Tensor", diag_embed, OnComplex::IntoParts},
    {"diagflat(Tensor self, int offset=0) -> Tensor", +[](Input x, int64_t offset) { return diag(flatten(x), offset); },
     OnComplex::IntoParts},
    {"trace(Tensor self) -> Tensor", trace, OnComplex::ByParts},
    {"fill_diagonal_(Tensor self, Scalar fill_value, bool wrap=False) -> Tensor", fill_diagonal,
     kImpure | kRepeatable | OnComplex::IntoParts},
    {"block_diag(Tensor[] tensors) -> Tensor", block_diag, OnComplex::ByParts},
    {"block_diag(Tensor first, ...) -> Tensor",
     +[](Input first, Rest rest) { return block_diag(spread_tensors(first, rest)); }, OnComplex::ByParts},
};

}  // namespace

Tensor triangle_indices(int64_t rows, int64_t columns, int64_t offset, bool upper) {
  check_shape({rows, columns});
  offset = std::clamp(offset, -rows, columns);
  std::vector<int64_t> places[2];
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t edge = std::clamp<int64_t>(row + offset + !upper, 0, columns);
    for (int64_t column = upper ? edge : 0; column < (upper ? columns : edge); ++column) {
      places[0].push_back(row);
      places[1].push_back(column);
    }
  }
  return stack({index_vector(places[0]), index_vector(places[1])}, 0);
}

}  // namespace rl
