// The LU and Cholesky factorizations, and what follows from them: solutions, inverses and determinants.
#include "ops/linalg/linear_systems.h"

#include "autograd/derivatives.h"
#include "ops/linalg/matrices.h"
#include "ops/linalg/singular_values.h"
#include "ops/tensor/elementwise.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/rearranging.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

using Input = const Tensor&;
using Tensors = std::vector<Tensor>;
using Pair = std::pair<Tensor, Tensor>;

void check_sides(std::string_view op, Input a, Input b) {
  check_square(op, a);
  if (b.rank() < 2 || b.size(-2) != a.size(-1) || b.dtype() != a.dtype()) {
    fail("{}: matrices {}{} do not fit right-hand sides {}{}", op, a.dtype(), a.sizes(), b.dtype(), b.sizes());
  }
  check_matrices(op, b);
}

Tensor as_int32(Input x) { return contiguous_copy(cast(x, DType::Int32)); }

// Runs a Routine that solves for b. `matrices` gives its first operand for a batch.
Tensor solved(Routine routine, const Dims& own_batch, const std::function<Tensor(const Dims&)>& matrices, Input b) {
  const Dims batch = broadcast_shapes(own_batch, batch_of_matrices(b));
  const Tensor first = matrices(batch);
  RoutineResults results(routine, batch, {first, stacked(b, batch, first.dtype())}, b.size(-1) * b.size(-2));
  return by_columns(results.next_matrix(b.size(-2), b.size(-1)), b.dtype());
}

// Its tensors are in float64, and have no history.
struct Elimination {
  explicit Elimination(Input a)
      : batch(batch_of_matrices(a)),
        steps(std::min(a.size(-2), a.size(-1))),
        results({Routine::Lu}, batch, {stacked_for_speed(a)}, a.size(-2) * a.size(-1) + steps + 1),
        factors(results.next_matrix(a.size(-2), a.size(-1))),
        pivots(results.next({steps})),
        first_zero(results.next()) {}

  void raise_if_singular(std::string_view op, std::string_view type = kLinAlgError) const {
    raise_where(first_zero > 0, cast(first_zero, DType::Int64), type,
                [op](int64_t pivot) { return format("{}: a matrix is singular, since pivot {} is zero", op, pivot); });
  }

  Tensor solve(Input b, bool transposes) const {
    return solved(
        {Routine::LuSolve, transposes ? 1 : 0}, batch, [&](const Dims& all) { return results.whole(all); }, b);
  }

  // Their product is the determinant.
  Tensor signed_pivots() const {
    const Tensor values = diagonal(factors, 0, -2, -1);
    return where(eq(pivots, iota(steps) + 1), values, -values);
  }

  Dims batch;
  int64_t steps;
  RoutineResults results;
  Tensor factors;
  Tensor pivots;
  Tensor first_zero;
};

// X with A X = B, or with A' X = B.
Tensor solve_by(const Elimination& done, Input a, Input b, bool transposes) {
  Tensor result = done.solve(b, transposes);
  if (!tracks({a, b})) return result;
  const auto rule = [done, saved = Saved(a), transposes](Input g, size_t input, Input solution) {
    Tensor for_sides = solve_by(done, saved.get(), g, !transposes);
    if (input == 1) return for_sides;
    return -(transposes ? times({solution, transposed(for_sides)}) : times({for_sides, transposed(solution)}));
  };
  return record(result, {a, b}, rule, true);
}

Tensor transposed_inverse(Input a) {
  return solve_by(Elimination(a), a, identity_matrix(a.size(-1), a.size(-1), a.dtype()), true);
}

// With the matrices on the right, X A = B.
Pair solve_checked(Input a, Input b, bool left, bool raises) {
  constexpr std::string_view op = "linalg.solve";
  const bool has_vectors = b.rank() == 1 || (a.rank() > 0 && b.sizes() == a.sizes().slice(0, a.rank() - 1));
  if (has_vectors && !left) fail("linalg.solve: with left=False, the right-hand side must not be a vector");
  const Tensor sides = has_vectors ? unsqueeze(b, -1) : left || b.rank() < 2 ? b : transposed(b);
  check_sides(op, a, sides);
  const Elimination done(a);
  if (raises) done.raise_if_singular(op);
  Tensor result = solve_by(done, a, sides, !left);
  if (has_vectors) result = select(result, -1, 0);
  if (has_vectors && result.rank() > 1) result = by_columns(result, a.dtype());
  return {left ? result : transposed(result), as_int32(done.first_zero)};
}

Pair invert(Input a, bool raises) {
  check_square("linalg.inv", a);
  const Elimination done(a);
  if (raises) done.raise_if_singular("linalg.inv");
  const int64_t size = a.size(-1);
  RoutineResults results({Routine::Inverse, size}, done.batch, {done.results.whole(done.batch)}, size * size);
  const Tensor result = by_columns(results.next_matrix(size, size), a.dtype());
  const auto rule = [](Input g, size_t, Input x) { return -times({transposed(x), g, transposed(x)}); };
  return {tracks({a}) ? record(result, {a}, rule, true) : result, as_int32(done.first_zero)};
}

Tensor solve_from_either_side(Input a, Input b, bool upper, bool left, bool unit_diagonal) {
  check_sides("linalg.solve_triangular", a, left || b.rank() < 2 ? b : transposed(b));
  if (left) return solve_triangular(a, b, upper, unit_diagonal);
  return by_columns(transposed(solve_triangular(transposed(a), transposed(b), !upper, unit_diagonal)), a.dtype());
}

// The axes of `a` that b lacks are those of the solution, once `moved` have gone to its end.
Tensor solve_tensors(Input a, Input b, const std::optional<Dims>& moved) {
  const Dims from = moved.value_or(Dims());
  Dims to;
  for (int64_t axis = -std::ssize(from); axis < 0; ++axis) to.push_back(axis);
  const Tensor system = move_axes(a, from, to);
  const Dims shape = system.sizes().slice(std::min(b.rank(), a.rank()), a.rank());
  if (product(shape) != b.numel() || b.rank() > a.rank()) {
    fail("linalg.tensorsolve: shapes {} and {} make no square system", a.sizes(), b.sizes());
  }
  return reshape(solve_checked(reshape(system, {b.numel(), b.numel()}), flatten(b), true, true).first, shape);
}

// The solution, and a copy of the matrices with its batch.
Pair older_triangular_solve(Input b, Input a, bool upper, bool transposes, bool unit_diagonal) {
  check_sides("triangular_solve", a, b);
  const Tensor solution = solve_triangular(transposes ? transposed(a) : a, b, upper != transposes, unit_diagonal);
  const Dims shape = replace_axes(solution, solution.rank() - 1, solution.rank(), {a.size(-1)});
  return {solution, by_columns(expand(a, shape), a.dtype())};
}

Tensor determinant(Input a);

// The cofactors, which a singular matrix has too.
Tensor cofactors_by_singular_values(Input a) {
  const Factors factors = singular_value_decomposition(a, false);
  const int64_t size = a.size(-1);
  const Tensor others = where(eq(unsqueeze(iota(size), 1), iota(size)), 1, unsqueeze(factors[1], -2));
  const Tensor weights = reduce(Prim::ReduceProd, others, {-1}, false) *
                         unsqueeze(detach(determinant(factors[0]) * determinant(factors[2])), -1);
  return times({factors[0] * unsqueeze(weights, -2), factors[2]});
}

Tensor determinant(Input a) {
  check_square("linalg.det", a);
  Tensor result = cast(reduce(Prim::ReduceProd, Elimination(a).signed_pivots(), {-1}, false), a.dtype());
  if (!tracks({a})) return result;
  const auto rule = [saved = Saved(a)](Input g, size_t, Input kept) {
    const Tensor matrix = saved.get();
    const int64_t size = matrix.size(-1);
    if (size == 1) return with_trailing_axes(g, 2);
    const Tensor is_singular = with_trailing_axes(eq(kept, 0), 2);
    // Each way gets a harmless matrix where the other one serves.
    const Tensor harmless = identity_matrix(size, size, matrix.dtype()) * (iota(size) + 1);
    const Tensor cofactors = with_trailing_axes(kept, 2) * transposed_inverse(where(is_singular, harmless, matrix));
    // PyTorch gives a singular matrix a gradient only in a backward pass that is itself recorded.
    if (!grad_enabled()) return with_trailing_axes(g, 2) * cofactors;
    return with_trailing_axes(g, 2) *
           where(is_singular, cofactors_by_singular_values(where(is_singular, matrix, harmless)), cofactors);
  };
  return record(result, {a}, rule, true);
}

Pair sign_and_logarithm(Input a) {
  check_square("linalg.slogdet", a);
  const Tensor pivots = Elimination(a).signed_pivots();
  const Tensor signs = apply(Prim::Sub, pivots.dtype(), {pivots > 0, pivots < 0});
  // Adding zero leaves no negative zero.
  const Tensor sign = cast(reduce(Prim::ReduceProd, signs, {-1}, false) + 0.0, a.dtype());
  const Tensor logarithm = cast(sum_over(log(abs(pivots)), {-1}), a.dtype());
  if (!tracks({a})) return {sign, logarithm};
  const auto rule = [saved = Saved(a)](Input g, size_t, Input) {
    return with_trailing_axes(g, 2) * transposed_inverse(saved.get());
  };
  return {derive_constant(sign, {&a, 1}), record(logarithm, {a}, rule)};
}

Tensor logdet(Input a) {
  const auto [sign, logarithm] = sign_and_logarithm(a);
  return logarithm + where(sign < 0, std::numeric_limits<double>::quiet_NaN(), full({}, 0, a.dtype()));
}

// ---- The factors themselves

// For each of so many rows, the row of the original matrix that the exchanges bring there.
Tensor row_order(Input pivots, int64_t rows) {
  const Dims batch = pivots.sizes().slice(0, pivots.rank() - 1);
  if (pivots.numel() == 0) return expand(iota(rows), replace_axes(pivots, pivots.rank() - 1, pivots.rank(), {rows}));
  RoutineResults results({Routine::RowOrder}, batch, {stacked(unsqueeze(pivots, -1), batch)}, rows);
  return cast(results.next({rows}), DType::Int64);
}

// P, with A = P L U.
Tensor permutation_matrix(Input pivots, int64_t rows, DType dtype) {
  return cast(eq(unsqueeze(iota(rows), 1), unsqueeze(row_order(pivots, rows), -2)), dtype);
}

Pair triangles_of(Input factors) {
  const int64_t steps = std::min(factors.size(-2), factors.size(-1));
  return {lower_part(slice(factors, -1, 0, steps), -1) + identity_matrix(factors.size(-2), steps, factors.dtype()),
          upper_part(slice(factors, -2, 0, steps))};
}

// For the matrix whose rows have been exchanged already.
Tensor lu_gradient(Input g, Input factors) {
  const int64_t steps = std::min(g.size(-2), g.size(-1));
  const auto corner = [&](Input x) { return slice(slice(x, -1, 0, steps), -2, 0, steps); };
  const auto [lower, upper] = triangles_of(corner(factors));
  const auto through_lower = [&, &lower = lower](Input x) {
    return solve_triangular(transposed(lower), x, true, true);
  };
  const auto through_upper = [&, &upper = upper](Input x) {
    return transposed(solve_triangular(upper, transposed(x), true));
  };
  Tensor for_lower = corner(g);
  Tensor for_upper = corner(g);
  // What lies beside the square was solved for with one of its triangles.
  const int64_t axis = g.size(-1) > steps ? -1 : -2;
  const auto beside = [&](Input x) { return slice(x, axis, steps, INT64_MAX); };
  const Tensor rest = axis == -1 ? through_lower(beside(g)) : through_upper(beside(g));
  if (axis == -1) for_lower = for_lower - times({rest, transposed(beside(factors))});
  if (axis == -2) for_upper = for_upper - times({transposed(beside(factors)), rest});
  const Tensor inner = lower_part(times({transposed(lower), lower_part(for_lower, -1)}), -1) +
                       upper_part(times({upper_part(for_upper), transposed(upper)}));
  return cat({through_upper(through_lower(inner)), rest}, axis);
}

Tensors lu_factor_checked(Input a, bool pivots, bool raises) {
  check_matrices("linalg.lu_factor", a);
  if (!pivots) fail("linalg.lu_factor: pivot=False is not available on the CPU");
  const Elimination done(a);
  if (raises) done.raise_if_singular("linalg.lu_factor", kRuntimeError);
  const Tensor factors = by_columns(done.factors, a.dtype());
  const Tensor exchanges = as_int32(done.pivots);
  if (tracks({a})) {
    const auto rule = [saved = Saved(exchanges)](Input g, size_t, Input kept) {
      return times({permutation_matrix(saved.get(), g.size(-2), DType::Float64), lu_gradient(wide(g), wide(kept))});
    };
    record(factors, {a}, rule, true);
  }
  return {factors, exchanges, as_int32(done.first_zero)};
}

void check_pivots(std::string_view op, Input factors, Input pivots) {
  const Dims shape =
      replace_axes(factors, factors.rank() - 2, factors.rank(), {std::min(factors.size(-2), factors.size(-1))});
  if (pivots.dtype() != DType::Int32 || pivots.sizes() != shape) {
    fail("{}: the pivots must be int32{}, not {}{}", op, shape, pivots.dtype(), pivots.sizes());
  }
  raise_where((pivots < 1) | (pivots > factors.size(-2)), pivots, kRuntimeError,
              [op](int64_t pivot) { return format("{}: pivot {} names no row", op, pivot); });
}

Tensors lu_unpack(Input factors, Input pivots, bool gives_triangles, bool gives_permutation) {
  check_matrices("lu_unpack", factors);
  Tensors results{full({0}, 0, factors.dtype()), full({0}, 0, factors.dtype()), full({0}, 0, factors.dtype())};
  if (gives_permutation) {
    check_pivots("lu_unpack", factors, pivots);
    results[0] = contiguous_copy(permutation_matrix(pivots, factors.size(-2), factors.dtype()));
  }
  if (gives_triangles) {
    const auto [lower, upper] = triangles_of(factors);
    results[1] = contiguous_copy(lower);
    results[2] = contiguous_copy(upper);
  }
  return results;
}

Tensor lu_solve(Input factors, Input pivots, Input b, bool left, bool adjoint) {
  const Tensor sides = left || b.rank() < 2 ? b : transposed(b);
  check_sides("linalg.lu_solve", factors, sides);
  check_pivots("linalg.lu_solve", factors, pivots);
  const Tensor order = unsqueeze(row_order(pivots, sides.size(-2)), -1);
  const Dims shape = broadcast_shapes(order.sizes(), sides.sizes());
  const Tensors places = coordinates_along(std::ssize(shape) - 2, expand(order, shape));
  Tensor result;
  if (adjoint == left) {
    result = solve_triangular(transposed(factors), solve_triangular(transposed(factors), sides, false), true, true);
    result = scatter(full(shape, 0, b.dtype()), places, result, Prim::Copy);
  } else {
    result =
        solve_triangular(factors, solve_triangular(factors, gather(expand(sides, shape), places), false, true), true);
  }
  result = by_columns(result, b.dtype());
  return left ? result : transposed(result);
}

// The factor, and the order of the first leading minor that is not positive, or 0.
Pair cholesky(Input a, bool upper, bool raises) {
  check_square("linalg.cholesky", a);
  const int64_t size = a.size(-1);
  const Dims batch = batch_of_matrices(a);
  RoutineResults results({Routine::Cholesky}, batch, {stacked_for_speed(upper ? transposed(a) : a)}, size * size + 1);
  const Tensor lower = results.next_matrix(size, size);
  const Tensor first = results.next();
  if (raises) {
    raise_where(first > 0, cast(first, DType::Int64), kLinAlgError, [](int64_t order) {
      return format("linalg.cholesky: the leading minor of order {} is not positive-definite", order);
    });
  }
  const Tensor factor = by_columns(upper ? transposed(lower) : lower, a.dtype());
  // Only one triangle is read, but the gradient is shared between the two.
  const auto rule = [upper](Input g, size_t, Input kept) {
    const Tensor above = cast(upper ? kept : transposed(kept), working_dtype(kept));
    const Tensor half = lower_part(times({above, cast(upper ? transposed(g) : g, above.dtype())}));
    const Tensor symmetric = (half + transposed(lower_part(half, -1))) * 0.5;
    return solve_triangular(above, transposed(solve_triangular(above, symmetric, true)), true);
  };
  return {tracks({a}) ? record(factor, {a}, rule, true) : factor, as_int32(first)};
}

// Reads one triangle of the factor. As in PyTorch, the gradient is that of a full matrix.
Tensor cholesky_solve(Input b, Input factor, bool upper) {
  check_sides("cholesky_solve", factor, b);
  const Tensor lower = upper ? transposed(detached(factor)) : detached(factor);
  Tensor result = by_columns(
      solve_triangular(transposed(lower), solve_triangular(lower, wide(detached(b)), false), true), b.dtype());
  if (!tracks({b, factor})) return result;
  const auto rule = [saved = Saved(factor), upper](Input g, size_t input, Input solution) {
    Tensor for_sides = cholesky_solve(cast(g, solution.dtype()), saved.get(), upper);
    if (input == 0) return for_sides;
    const Tensor half = times({for_sides, transposed(solution)});
    const Tensor for_product = -(half + transposed(half));
    return upper ? times({saved.get(), for_product}) : times({for_product, saved.get()});
  };
  return record(result, {b, factor}, rule, true);
}

Tensor cholesky_inverse(Input factor, bool upper) {
  check_square("cholesky_inverse", factor);
  raise_where(eq(diagonal(factor, 0, -2, -1), 0), number(0), kLinAlgError,
              [](int64_t /*witness*/) { return "cholesky_inverse: a diagonal element of the factor is zero"; });
  return cholesky_solve(identity_matrix(factor.size(-1), factor.size(-1), factor.dtype()), factor, upper);
}

const Operators operators{
    {"linalg_solve(Tensor A, Tensor B, *, bool left=True) -> Tensor",
     +[](Input a, Input b, bool left) { return solve_checked(a, b, left, true).first; }, kExactOut},
    {"linalg_solve_ex(Tensor A, Tensor B, *, bool left=True, bool check_errors=False) -> (Tensor result, Tensor info)",
     solve_checked, kExactOut},
    {"linalg_solve_triangular(Tensor self, Tensor B, *, bool upper, bool left=True, bool unitriangular=False) -> "
     "Tensor",
     solve_from_either_side},
    {"linalg_inv(Tensor A) -> Tensor", inverse, kExactOut},
    {"linalg_inv_ex(Tensor A, *, bool check_errors=False) -> (Tensor inverse, Tensor info)", invert, kExactOut},
    {"inverse(Tensor self) -> Tensor", inverse},
    {"linalg_det(Tensor A) -> Tensor", determinant, kExactOut},
    {"det(Tensor self) -> Tensor", determinant},
    {"linalg_slogdet(Tensor A) -> (Tensor sign, Tensor logabsdet)", sign_and_logarithm, kExactOut},
    {"slogdet(Tensor self) -> (Tensor sign, Tensor logabsdet)", sign_and_logarithm},
    {"logdet(Tensor self) -> Tensor", logdet},

    {"linalg_lu_factor(Tensor A, *, bool pivot=True) -> (Tensor LU, Tensor pivots)",
     +[](Input a, bool pivots) {
       const Tensors results = lu_factor_checked(a, pivots, true);
       return Pair(results[0], results[1]);
     },
     kExactOut},
    {"linalg_lu_factor_ex(Tensor A, *, bool pivot=True, bool check_errors=False) -> (Tensor LU, Tensor pivots, Tensor "
     "info)",
     lu_factor_checked, kExactOut},
    {"linalg_lu(Tensor A, *, bool pivot=True) -> (Tensor P, Tensor L, Tensor U)",
     +[](Input a, bool pivots) {
       const Tensors results = lu_factor_checked(a, pivots, false);
       return lu_unpack(results[0], results[1], true, true);
     },
     kExactOut},
    {"lu_unpack(Tensor LU_data, Tensor LU_pivots, bool unpack_data=True, bool unpack_pivots=True) -> (Tensor P, Tensor "
     "L, Tensor U)",
     lu_unpack, kExactOut},
    {"linalg_lu_solve(Tensor LU, Tensor pivots, Tensor B, *, bool left=True, bool adjoint=False) -> Tensor", lu_solve,
     kExactOut},
    {"lu_solve(Tensor self, Tensor LU_data, Tensor LU_pivots) -> Tensor",
     +[](Input b, Input factors, Input pivots) { return lu_solve(factors, pivots, b, true, false); }},
    {"_lu_with_info(Tensor self, bool pivot=True, bool check_errors=True) -> (Tensor LU, Tensor pivots, Tensor info)",
     +[](Input a, bool pivots) { return lu_factor_checked(a, pivots, false); }},

    {"linalg_tensorsolve(Tensor self, Tensor other, int[]? dims=None) -> Tensor", solve_tensors},
    {"triangular_solve(Tensor self, Tensor A, bool upper=True, bool transpose=False, bool unitriangular=False) -> "
     "(Tensor solution, Tensor cloned_coefficient)",
     older_triangular_solve, kExactOut},

    {"linalg_cholesky(Tensor self, *, bool upper=False) -> Tensor",
     +[](Input a, bool upper) { return cholesky(a, upper, true).first; }, kExactOut},
    {"linalg_cholesky_ex(Tensor self, *, bool upper=False, bool check_errors=False) -> (Tensor L, Tensor info)",
     cholesky},
    {"cholesky_solve(Tensor self, Tensor input2, bool upper=False) -> Tensor", cholesky_solve},
    {"cholesky_inverse(Tensor self, bool upper=False) -> Tensor", cholesky_inverse},
};

}  // namespace

Tensor inverse(const Tensor& a) { return invert(a, true).first; }

Tensor solve_general(const Tensor& a, const Tensor& b) { return solve_by(Elimination(a), a, b, false); }

Tensor solve_triangular(const Tensor& a, const Tensor& b, bool upper, bool unit_diagonal) {
  const Routine routine{Routine::Substitute,
                        (upper ? Routine::kUpper : 0) | (unit_diagonal ? Routine::kUnitDiagonal : 0)};
  Tensor result =
      solved(routine, batch_of_matrices(a), [&](const Dims& batch) { return stacked(a, batch, working_dtype(a)); }, b);
  if (!tracks({a, b})) return result;
  const auto rule = [saved = Saved(a), upper, unit_diagonal](Input g, size_t input, Input solution) {
    Tensor for_sides = solve_triangular(transposed(saved.get()), g, !upper, unit_diagonal);
    if (input == 1) return for_sides;
    const Tensor whole = -times({for_sides, transposed(solution)});
    return upper ? upper_part(whole, unit_diagonal ? 1 : 0) : lower_part(whole, unit_diagonal ? -1 : 0);
  };
  return record(result, {a, b}, rule, true);
}

}  // namespace rl
