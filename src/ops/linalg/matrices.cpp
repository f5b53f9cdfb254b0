#include "ops/linalg/matrices.h"

namespace rl {
namespace {

Dims with_axes(Dims batch, const Dims& more) {
  batch.append(more);
  return batch;
}

Tensor diagonal_offsets(const Tensor& x) { return iota(x.size(-1)) - unsqueeze(iota(x.size(-2)), 1); }

}  // namespace

void check_matrices(std::string_view op, const Tensor& x) {
  if (x.rank() < 2) fail("{}: shape {} does not hold matrices", op, x.sizes());
  if (!is_floating(x.dtype()) || is_half(x.dtype())) fail("{} needs float32 or float64, not {}", op, x.dtype());
  // LAPACK counts its working memory in 32 bits, and needs several times the matrix.
  constexpr int64_t kMostEntries = INT32_MAX / 8;
  if (x.size(-1) * x.size(-2) > kMostEntries) {
    fail_as(kUnsupported, "{}: a matrix of more than {} elements is not supported", op, kMostEntries);
  }
}

void check_square(std::string_view op, const Tensor& x) {
  if (x.rank() < 2 || x.size(-1) != x.size(-2)) fail("{}: shape {} does not hold square matrices", op, x.sizes());
  check_matrices(op, x);
}

DType working_dtype(const Tensor& x) {
  constexpr int64_t kLargeSide = 64;
  // Pivots are kept among the elements, so their dtype must be able to count the rows.
  constexpr int64_t kMostRows = 1 << 24;
  return std::min(x.size(-1), x.size(-2)) < kLargeSide || x.size(-2) >= kMostRows ? DType::Float64 : x.dtype();
}

Tensor times(std::initializer_list<Tensor> factors) {
  Tensor result;
  for (const Tensor& factor : factors) result = result ? batched_matmul(result, factor) : factor;
  return result;
}

Tensor identity_matrix(int64_t rows, int64_t columns, DType dtype) {
  return cast(eq(unsqueeze(iota(rows), 1), iota(columns)), dtype);
}

Tensor upper_part(const Tensor& x, int64_t offset) { return where(diagonal_offsets(x) >= offset, x, 0); }

Tensor lower_part(const Tensor& x, int64_t offset) { return where(diagonal_offsets(x) <= offset, x, 0); }

Tensor by_columns(const Tensor& x, DType dtype) {
  Dims order = all_axes(x.rank());
  std::swap(order[x.rank() - 2], order[x.rank() - 1]);
  return copy_in_order(cast(x, dtype), order);
}

Tensor stacked(const Tensor& x, const Dims& batch, DType dtype) {
  const Dims matrix{x.size(-1), x.size(-2)};
  return reshape(expand(transposed(cast(detached(x), dtype)), with_axes(batch, matrix)),
                 with_axes({product(batch)}, matrix));
}

Tensor stacked_for_speed(const Tensor& x) { return stacked(x, batch_of_matrices(x), working_dtype(x)); }

RoutineResults::RoutineResults(Routine routine, Dims batch, std::initializer_list<Tensor> operands, int64_t width)
    : batch_(std::move(batch)), rows_(run_routine(routine, operands, width)) {}

Tensor RoutineResults::next(const Dims& shape) {
  const int64_t start = std::exchange(taken_, taken_ + product(shape));
  return wide(view(slice(rows_, 1, start, taken_), with_axes(batch_, shape)));
}

Tensor RoutineResults::whole(const Dims& batch) const {
  const int64_t width = rows_.size(1);
  return reshape(expand(view(rows_, with_axes(batch_, {width})), with_axes(batch, {width})), {product(batch), width});
}

Factors derive_factors(Factors factors, const Tensor& a, const std::function<Factors(const Tensor&)>& factorize,
                       const FactorRule& rule) {
  if (!tracks({a})) return factors;
  const DType dtype = working_dtype(a);
  const std::vector<Saved> saved(factors.begin(), factors.end());
  for (size_t which = 0; which < factors.size(); ++which) {
    record(factors[which], {a}, [=, matrix = Saved(a)](const Tensor& g, size_t, const Tensor&) {
      Factors known = grad_enabled() ? factorize(matrix.get()) : Factors();
      for (size_t i = known.size(); i < saved.size(); ++i) known.push_back(saved[i].get());
      for (Tensor& factor : known) factor = cast(factor, dtype);
      return rule(which, cast(g, dtype), known);
    });
  }
  return factors;
}

}  // namespace rl
