// Solving linear systems, and what follows from that. Each column is one step over the whole batch of matrices, so
// these suit small ones.
#include "ops/linalg/linear_systems.h"

#include "autograd/tape.h"
#include "graph/recorder.h"
#include "ops/nn/layers.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/rearranging.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

using Input = const Tensor&;
using Tensors = std::vector<Tensor>;

constexpr std::string_view kLinAlgError = "_LinAlgError";

// The steps run in float64, since they round more often than a blocked algorithm would.
Tensor square_matrices(std::string_view op, Input x) {
  if (x.rank() < 2 || x.size(-1) != x.size(-2)) fail("{}: shape {} does not hold square matrices", op, x.sizes());
  if (!is_floating(x.dtype()) || is_half(x.dtype())) fail("{} needs float32 or float64, not {}", op, x.dtype());
  return cast(x, DType::Float64);
}

// The right-hand sides for the matrices `a`, with the batch that the two broadcast to.
Tensor right_sides(std::string_view op, Input a, Input b) {
  if (b.rank() < 2 || b.size(-2) != a.size(-1) || b.dtype() != a.dtype()) {
    fail("{}: matrices {}{} do not fit right-hand sides {}{}", op, a.dtype(), a.sizes(), b.dtype(), b.sizes());
  }
  return expand(cast(b, DType::Float64), broadcast_shapes(replace_axes(a, a.rank() - 1, a.rank(), {1}), b.sizes()));
}

// PyTorch's results are laid out as LAPACK leaves them.
Tensor by_columns(Input x, DType dtype) {
  return transpose(contiguous_copy(cast(transpose(x, -1, -2), dtype)), -1, -2);
}

Tensor row_of(Input x, int64_t k) { return slice(x, -2, k, k + 1); }
Tensor column_of(Input x, int64_t k) { return slice(x, -1, k, k + 1); }
Tensor row_numbers(Input x) { return unsqueeze(iota(x.size(-2)), 1); }

// Reads only the named triangle of a.
Tensor substitute(Input a, Tensor b, bool upper, bool unit_diagonal) {
  const int64_t size = a.size(-1);
  const Tensor rows = row_numbers(a);
  for (int64_t step = 0; step < size; ++step) {
    const int64_t k = upper ? size - 1 - step : step;
    const Tensor known = unit_diagonal ? row_of(b, k) : row_of(b, k) / row_of(column_of(a, k), k);
    const Tensor open = upper ? rows < k : rows > k;
    b = where(open, b - where(open, column_of(a, k), 0) * known, where(eq(rows, k), known, b));
    Recorder::current().flush_if_long();
  }
  return b;
}

// Below a pivot of zero there are only zeros. Dividing them by this changes no value, and keeps their derivatives.
Tensor nudged(Input pivots) { return pivots + cast(eq(pivots, 0), pivots.dtype()) * 0x1p-200; }

// Gauss's elimination with row pivoting, on square matrices that may have further columns.
struct Elimination {
  explicit Elimination(Input x) : upper(x), sign(full(replace_axes(x, x.rank() - 2, x.rank(), {1, 1}), 1, x.dtype())) {
    const Tensor rows = row_numbers(x);
    for (int64_t k = 0; k + 1 < x.size(-2); ++k) {
      const Tensor sizes = where(rows >= k, abs(column_of(upper, k)), -1);
      const Tensor best = eq(sizes, reduce(Prim::ReduceMax, sizes, {-2}, true)) | ne(sizes, sizes);
      const Tensor chosen = reduce(Prim::ReduceMin, where(best, rows, x.size(-2)), {-2}, true);
      const Tensor lead = take_along(upper, -2, expand(chosen, row_of(upper, k).sizes()));
      const Tensor swapped = where(eq(rows, k), lead, where(eq(rows, chosen), row_of(upper, k), upper));
      const Tensor pivot = column_of(lead, k);
      upper = where(rows > k, swapped - column_of(swapped, k) / nudged(pivot) * lead, swapped);
      sign = where(eq(chosen, k), sign, -sign);
      Recorder::current().flush_if_long();
    }
    sign = select(select(sign, -1, 0), -1, 0);
  }

  Tensor pivots() const { return diagonal(upper, 0, -2, -1); }

  Tensor upper;  // holds rounding errors below the diagonal
  Tensor sign;   // of the exchanges of rows
};

Tensor solve_matrices(std::string_view op, Input a, Input b) {
  const Tensor matrices = square_matrices(op, a);
  const Tensor sides = right_sides(op, a, b);
  const int64_t size = a.size(-1);
  const Tensor spread = expand(matrices, replace_axes(sides, sides.rank() - 1, sides.rank(), {size}));
  const Elimination done(concat(Tensors{spread, sides}, -1));
  raise_where(eq(done.pivots(), 0), number(0), kLinAlgError,
              [op](int64_t /*witness*/) { return format("{}: a matrix is singular", op); });
  return by_columns(substitute(slice(done.upper, -1, 0, size), slice(done.upper, -1, size, INT64_MAX), true, false),
                    a.dtype());
}

// With the matrices on the right, X A = B.
Tensor solve(Input a, Input b, bool left) {
  constexpr std::string_view op = "linalg.solve";
  if (b.rank() == 1 || (a.rank() > 0 && b.sizes() == a.sizes().slice(0, a.rank() - 1))) {
    if (!left) fail("linalg.solve: with left=False, the right-hand side must not be a vector");
    const Tensor vectors = select(solve_matrices(op, a, unsqueeze(b, -1)), -1, 0);
    return vectors.rank() == 1 ? vectors : by_columns(vectors, a.dtype());
  }
  return left ? solve_matrices(op, a, b)
              : transpose(solve_matrices(op, transpose(a, -1, -2), transpose(b, -1, -2)), -1, -2);
}

Tensor solve_triangular(Input a, Input b, bool upper, bool left, bool unit_diagonal) {
  constexpr std::string_view op = "linalg.solve_triangular";
  const Tensor matrices = square_matrices(op, a);
  if (left) return by_columns(substitute(matrices, right_sides(op, a, b), upper, unit_diagonal), a.dtype());
  const Tensor mirrored =
      substitute(transpose(matrices, -1, -2), right_sides(op, a, transpose(b, -1, -2)), !upper, unit_diagonal);
  return by_columns(transpose(mirrored, -1, -2), a.dtype());
}

Tensor determinant(Input a) {
  const Elimination done(square_matrices("linalg.det", a));
  const auto product_of = [&](Input pivots) { return reduce(Prim::ReduceProd, pivots, {-1}, false) * done.sign; };
  Tensor result = cast(product_of(detach(done.pivots())), a.dtype());
  if (!tracks({a})) return result;
  // PyTorch gives a singular matrix a gradient only in a backward pass that is itself recorded.
  const auto rule = [is_singular = Saved(eq(result, 0))](Input g, size_t, Input) {
    return grad_enabled() ? g : where(is_singular.get(), 0, g);
  };
  return record(result, {product_of(nudged(done.pivots()))}, rule);
}

std::pair<Tensor, Tensor> sign_and_logarithm(Input a) {
  const Elimination done(square_matrices("linalg.slogdet", a));
  const Tensor pivots = done.pivots();
  const Tensor signs = apply(Prim::Sub, pivots.dtype(), {pivots > 0, pivots < 0});
  return {cast(reduce(Prim::ReduceProd, signs, {-1}, false) * done.sign, a.dtype()),
          cast(sum_over(log(abs(pivots)), {-1}), a.dtype())};
}

Tensor logdet(Input a) {
  const auto [sign, logarithm] = sign_and_logarithm(a);
  return logarithm + where(sign < 0, std::numeric_limits<double>::quiet_NaN(), full({}, 0, a.dtype()));
}

// The factor, and the order of the first leading minor that is not positive, or 0.
std::pair<Tensor, Tensor> cholesky(Input a, bool upper, bool raises) {
  const Tensor given = transpose(square_matrices("linalg.cholesky", a), -1, upper ? -2 : -1);
  const int64_t size = a.size(-1);
  const Tensor rows = row_numbers(a);
  // Only one triangle is read, but the gradient is shared between the two.
  const Tensor symmetric = (given + transpose(given, -1, -2)) / 2;
  Tensor rest = detach(given) + where(abs(symmetric) < kRealInfinity, symmetric - detach(symmetric), 0);
  Tensors columns{slice(given, -1, 0, 0)};
  for (int64_t k = 0; k < size; ++k) {
    columns.push_back(where(rows >= k, column_of(rest, k), 0) / sqrt(row_of(column_of(rest, k), k)));
    rest = rest - columns.back() * transpose(columns.back(), -1, -2);
    Recorder::current().flush_if_long();
  }
  const Tensor factor = concat(columns, -1);
  const Tensor first =
      reduce(Prim::ReduceMin, where(diagonal(factor, 0, -2, -1) > 0, INT64_MAX, iota(size) + 1), {-1}, false);
  if (raises) {
    raise_where(first <= size, first, kLinAlgError, [](int64_t order) {
      return format("linalg.cholesky: the leading minor of order {} is not positive-definite", order);
    });
  }
  return {by_columns(transpose(factor, -1, upper ? -2 : -1), a.dtype()),
          cast(where(first <= size, first, 0), DType::Int32)};
}

// Reads one triangle of the factor. As in PyTorch, the gradient is that of a full matrix.
Tensor cholesky_solve(Input b, Input factor, bool upper) {
  const Tensor lower = transpose(square_matrices("cholesky_solve", detach(factor)), -1, upper ? -2 : -1);
  const Tensor halfway = substitute(lower, right_sides("cholesky_solve", factor, detach(b)), false, false);
  Tensor result = by_columns(substitute(transpose(lower, -1, -2), halfway, true, false), b.dtype());
  if (!tracks({b, factor})) return result;
  const auto rule = [saved = Saved(factor), upper](Input g, size_t input, Input solution) {
    Tensor for_sides = cholesky_solve(cast(g, solution.dtype()), saved.get(), upper);
    if (input == 0) return for_sides;
    const Tensor half = matmul(for_sides, transpose(solution, -1, -2));
    const Tensor for_product = -(half + transpose(half, -1, -2));
    return upper ? matmul(saved.get(), for_product) : matmul(for_product, saved.get());
  };
  return record(result, {b, factor}, rule, true);
}

const Operators operators{
    {"linalg_solve(Tensor A, Tensor B, *, bool left=True) -> Tensor", solve, kExactOut},
    {"linalg_solve_triangular(Tensor self, Tensor B, *, bool upper, bool left=True, bool unitriangular=False) -> "
     "Tensor",
     solve_triangular},
    {"linalg_inv(Tensor A) -> Tensor", inverse, kExactOut},
    {"inverse(Tensor self) -> Tensor", inverse},
    {"linalg_det(Tensor A) -> Tensor", determinant, kExactOut},
    {"det(Tensor self) -> Tensor", determinant},
    {"linalg_slogdet(Tensor A) -> (Tensor sign, Tensor logabsdet)", sign_and_logarithm, kExactOut},
    {"slogdet(Tensor self) -> (Tensor sign, Tensor logabsdet)", sign_and_logarithm},
    {"logdet(Tensor self) -> Tensor", logdet},
    {"linalg_cholesky(Tensor self, *, bool upper=False) -> Tensor",
     +[](Input a, bool upper) { return cholesky(a, upper, true).first; }, kExactOut},
    {"linalg_cholesky_ex(Tensor self, *, bool upper=False, bool check_errors=False) -> (Tensor L, Tensor info)",
     cholesky},
    {"cholesky_solve(Tensor self, Tensor input2, bool upper=False) -> Tensor", cholesky_solve},
};

}  // namespace

Tensor inverse(const Tensor& a) {
  const Tensor rows = row_numbers(square_matrices("linalg.inv", a));
  return solve_matrices("linalg.inv", a, cast(eq(rows, iota(a.size(-1))), a.dtype()));
}

}  // namespace rl
