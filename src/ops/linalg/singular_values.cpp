// The singular value decomposition, and what follows from it: ranks, pseudo-inverses and least squares.
#include "ops/linalg/singular_values.h"

#include <cmath>

#include "ops/linalg/eigenvalues.h"
#include "ops/linalg/linear_systems.h"
#include "ops/linalg/matrices.h"
#include "ops/python/python.h"
#include "ops/tensor/elementwise.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/rearranging.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

using Input = const Tensor&;
using Tolerance = std::optional<Operand>;

// Without vectors, only the values.
Factors decompose(Input a, Routine::Vectors vectors) {
  check_matrices("linalg.svd", a);
  const int64_t m = a.size(-2);
  const int64_t n = a.size(-1);
  // Either sign of a pair of vectors is right. This way gives the ones that PyTorch most often does.
  if (m < n && vectors != Routine::kNoVectors) {
    const Factors other = decompose(transposed(detached(a)), vectors);
    return {by_columns(transposed(other[2]), a.dtype()), other[1], by_columns(transposed(other[0]), a.dtype())};
  }
  const int64_t k = std::min(m, n);
  const int64_t left = vectors == Routine::kFull ? m : vectors == Routine::kThin ? k : 0;
  const int64_t right = vectors == Routine::kFull ? n : left;
  const Dims batch = batch_of_matrices(a);
  RoutineResults results({Routine::Svd, vectors}, batch, {stacked_for_speed(a)}, k + m * left + right * n + 1);
  const Tensor values = contiguous_copy(cast(results.next({k}), a.dtype()));
  Tensor u = results.next_matrix(m, left);
  Tensor vh = results.next_matrix(right, n);
  const auto describe = [](int64_t /*witness*/) {
    return "linalg.svd: the algorithm failed to converge: a matrix is ill-conditioned, or holds a NaN";
  };
  raise_where(results.next() > 0, number(0), kLinAlgError, describe);
  raise_where(ne(a, a), number(0), kLinAlgError, describe);
  if (vectors == Routine::kNoVectors) return {values};
  if (k == 0) {
    u = u + identity_matrix(m, left, u.dtype());
    vh = vh + identity_matrix(right, n, u.dtype());
  }
  return {by_columns(u, a.dtype()), values, by_columns(vh, a.dtype())};
}

// The gradient of U S V' from that of U. With the sides exchanged, it serves for V too.
Tensor gradient_from_vectors(Input g, Input u, Input values, Input vh) {
  const Tensor along = unsqueeze(values, -2);
  const Tensor turns = times({transposed(u), g});
  const Tensor gaps = along * along - transposed(along * along) + identity_matrix(vh.size(-2), vh.size(-2), g.dtype());
  Tensor left = times({u, (turns - transposed(turns)) / gaps * along});
  if (u.size(-2) > u.size(-1)) left = left + (g - times({u, turns})) / along;
  return times({left, vh});
}

Tensor decomposition_gradient(size_t which, Input g, const Factors& factors) {
  const Tensor& values = factors[1];
  const auto thin = [&](Input vectors) { return slice(vectors, -1, 0, values.size(-1)); };
  const Tensor u = thin(factors[0]);
  const Tensor v = thin(transposed(factors[2]));
  if (which == 1) return times({u * unsqueeze(g, -2), transposed(v)});
  return which == 0 ? gradient_from_vectors(thin(g), u, values, transposed(v))
                    : transposed(gradient_from_vectors(thin(transposed(g)), v, values, transposed(u)));
}

Factors older_svd(Input a, bool is_thin, bool has_vectors) {
  if (has_vectors) {
    const Factors factors = singular_value_decomposition(a, !is_thin);
    return {factors[0], factors[1], transposed(factors[2])};
  }
  const Tensor values = singular_values(a);
  const auto zeros = [&](int64_t size) {
    return full(replace_axes(a, a.rank() - 2, a.rank(), {size, size}), 0, a.dtype());
  };
  return {zeros(a.size(-2)), values, zeros(a.size(-1))};
}

double default_ratio(Input a) {
  return std::ldexp(static_cast<double>(std::max(a.size(-2), a.size(-1))), 1 - significant_bits(a.dtype()));
}

// Which of the sizes of a's singular values count as more than zero.
Tensor are_significant(Input a, Input sizes, const Tolerance& absolute, const Tolerance& relative) {
  const Tensor floor = absolute ? wide(detached(*absolute)) : full({}, 0, DType::Float64);
  const Tensor ratio = relative ? wide(detached(*relative)) : cast(floor <= 0, DType::Float64) * default_ratio(a);
  const Tensor largest = reduce(Prim::ReduceMax, sizes, {-1}, true);
  return sizes > maximum(unsqueeze(floor, -1), unsqueeze(ratio, -1) * largest);
}

Tensor matrix_rank(Input a, const Tolerance& absolute, const Tolerance& relative, bool is_symmetric) {
  is_symmetric ? check_square("linalg.matrix_rank", a) : check_matrices("linalg.matrix_rank", a);
  const Tensor matrix = wide(detached(a));
  const Tensor sizes = is_symmetric ? abs(symmetric_eigenvalues(matrix, false)) : singular_values(matrix);
  return sum_over(cast(are_significant(a, sizes, absolute, relative), DType::Int64), {-1});
}

Tensor pseudo_inverse_gradient(Input g, Input a, Input inverse) {
  const Tensor back = transposed(inverse);
  const Tensor off_range = times({transposed(g), inverse, back});
  const Tensor off_domain = times({back, inverse, transposed(g)});
  return off_range - times({a, times({inverse, off_range})}) + off_domain - times({off_domain, inverse, a}) -
         times({back, g, back});
}

Tensor pseudo_inverse(Input a, const Tolerance& absolute, const Tolerance& relative, bool is_symmetric) {
  is_symmetric ? check_square("linalg.pinv", a) : check_matrices("linalg.pinv", a);
  const Tensor matrix = wide(detached(a));
  Factors factors = is_symmetric ? symmetric_eigenvectors(matrix, false) : decompose(matrix, Routine::kThin);
  if (is_symmetric) factors = {factors[1], factors[0], transposed(factors[1])};
  const Tensor reciprocals = where(are_significant(a, abs(factors[1]), absolute, relative), 1 / factors[1], 0);
  Tensor result = cast(times({transposed(factors[2]) * unsqueeze(reciprocals, -2), transposed(factors[0])}), a.dtype());
  if (!tracks({a})) return result;
  const auto rule = [saved = Saved(a)](Input g, size_t, Input kept) {
    return pseudo_inverse_gradient(wide(g), wide(saved.get()), wide(kept));
  };
  return record(result, {a}, rule, true);
}

// The solution and the rank, by a QR factorization with pivoting.
std::pair<Tensor, Tensor> fit(Input a, Input b, double ratio) {
  const Dims batch = broadcast_shapes(batch_of_matrices(a), batch_of_matrices(b));
  RoutineResults results({Routine::LeastSquares}, batch,
                         {stacked(a, batch), stacked(b, batch), full({product(batch)}, ratio, DType::Float64)},
                         a.size(-1) * b.size(-1) + 1);
  const Tensor solution = by_columns(results.next_matrix(a.size(-1), b.size(-1)), a.dtype());
  Tensor rank = results.next();
  raise_where(ne(rank, rank), number(0), kRuntimeError,
              [](int64_t /*witness*/) { return "linalg.lstsq: a matrix holds an element that is not finite"; });
  // It is that of `a`, whatever the batch of b.
  while (rank.rank() > a.rank() - 2 && rank.size(0) > 0) rank = select(rank, 0, 0);
  for (int64_t axis = 0; axis < a.rank() - 2; ++axis) rank = slice(rank, axis, 0, a.size(axis));
  if (tracks({a, b})) {
    const auto rule = [matrix = Saved(a), sides = Saved(b)](Input g, size_t input, Input) {
      const Tensor inverse = pseudo_inverse(matrix.get(), {}, {}, false);
      if (input == 1) return times({transposed(inverse), g});
      return pseudo_inverse_gradient(times({g, transposed(sides.get())}), matrix.get(), inverse);
    };
    record(solution, {a, b}, rule);
  }
  return {solution, contiguous_copy(cast(rank, DType::Int64))};
}

// The solution, the residuals, the rank and the singular values. Which of those are left empty depends on the driver.
Factors least_squares(Input a, Input b, std::optional<double> given_ratio, const std::optional<std::string>& named) {
  check_matrices("linalg.lstsq", a);
  const std::string driver = named.value_or("gelsy");
  const bool takes_values = driver == "gelsd" || driver == "gelss";
  if (!takes_values && driver != "gelsy" && driver != "gels") {
    fail("linalg.lstsq: the driver must be 'gels', 'gelsy', 'gelsd' or 'gelss', not '{}'", driver);
  }
  const bool has_vectors = b.rank() == 1 || b.sizes() == a.sizes().slice(0, a.rank() - 1);
  const Tensor sides = has_vectors ? unsqueeze(b, -1) : b;
  if (b.dtype() != a.dtype() || b.rank() > a.rank() || b.rank() < a.rank() - 1 || sides.size(-2) != a.size(-2)) {
    fail("linalg.lstsq: matrices {}{} do not fit right-hand sides {}{}", a.dtype(), a.sizes(), b.dtype(), b.sizes());
  }
  const double ratio = driver == "gels" ? 0 : given_ratio.value_or(default_ratio(a));
  const auto [solution, rank] =
      takes_values ? std::pair(by_columns(times({pseudo_inverse(a, {}, ratio, false), sides}), a.dtype()),
                               matrix_rank(a, {}, ratio, false))
                   : fit(a, sides, ratio);
  Tensor residuals = full({0}, 0, a.dtype());
  if (driver != "gelsy" && a.size(-2) > a.size(-1) && (!takes_values || !holds_anywhere(rank < a.size(-1)))) {
    const Tensor misses = times({a, solution}) - sides;
    residuals = sum_over(misses * misses, {-2});
  }
  return {has_vectors ? select(solution, -1, 0) : solution, residuals, driver == "gels" ? iota(0) : rank,
          takes_values ? singular_values(detached(a)) : full({0}, 0, a.dtype())};
}

// The norm of a matrix times that of its inverse.
Tensor condition_number(Input a, const Value& order) {
  check_matrices("linalg.cond", a);
  if (a.size(-1) == 0 || a.size(-2) == 0) return full(batch_of_matrices(a), 0, a.dtype());
  if (order.is_none() || (order.is_number() && std::abs(order.as_float()) == 2)) {
    const Tensor values = singular_values(a);
    const int64_t above = order.is_none() || order.as_float() > 0 ? 0 : -1;
    return select(values, -1, above) / select(values, -1, -1 - above);
  }
  check_square("linalg.cond", a);
  const auto norm = [&](Input x) { return call_operator("aten::linalg_matrix_norm", {x, order}).as_tensor(); };
  const Tensor result = norm(a) * norm(solve_general(a, identity_matrix(a.size(-1), a.size(-1), a.dtype())));
  return where(ne(result, result), kRealInfinity, result);
}

const Operators operators{
    {"linalg_cond(Tensor self, Any p=None) -> Tensor", condition_number},
    {"linalg_svd(Tensor A, bool full_matrices=True, *, str? driver=None) -> (Tensor U, Tensor S, Tensor Vh)",
     singular_value_decomposition, kExactOut},
    {"linalg_svdvals(Tensor A, *, str? driver=None) -> Tensor", singular_values, kExactOut},
    {"svd(Tensor self, bool some=True, bool compute_uv=True) -> (Tensor U, Tensor S, Tensor V)", older_svd, kExactOut},
    {"linalg_pinv(Tensor self, *, Operand? atol=None, Operand? rtol=None, bool hermitian=False) -> Tensor",
     pseudo_inverse},
    {"linalg_pinv(Tensor self, Operand rcond, bool hermitian=False) -> Tensor",
     +[](Input a, const Operand& ratio, bool is_symmetric) { return pseudo_inverse(a, {}, ratio, is_symmetric); }},
    {"pinverse(Tensor self, float rcond=1e-15) -> Tensor",
     +[](Input a, double ratio) { return pseudo_inverse(a, {}, ratio, false); }},
    {"linalg_matrix_rank(Tensor self, *, Operand? atol=None, Operand? rtol=None, bool hermitian=False) -> Tensor",
     matrix_rank, kNoGradient},
    {"linalg_matrix_rank(Tensor self, Operand tol, bool hermitian=False) -> Tensor",
     +[](Input a, const Operand& floor, bool is_symmetric) { return matrix_rank(a, floor, 0, is_symmetric); },
     kNoGradient},
    {"linalg_lstsq(Tensor self, Tensor b, float? rcond=None, *, str? driver=None) -> (Tensor solution, Tensor "
     "residuals, Tensor rank, Tensor singular_values)",
     least_squares},
};

}  // namespace

Factors singular_value_decomposition(const Tensor& a, bool is_full) {
  const auto again = [is_full](Input matrix) { return singular_value_decomposition(matrix, is_full); };
  return derive_factors(decompose(a, is_full ? Routine::kFull : Routine::kThin), a, again, decomposition_gradient);
}

Tensor singular_values(const Tensor& a) {
  return tracks({a}) ? singular_value_decomposition(a, false)[1] : decompose(a, Routine::kNoVectors)[0];
}

}  // namespace rl
