#pragma once

#include "autograd/tape.h"
#include "graph/views.h"
#include "ops/define.h"

// What the operators on batches of matrices share. They compute in float64, and round their results
// once, except where working_dtype says otherwise.
namespace rl {

inline constexpr std::string_view kLinAlgError = "_LinAlgError";

// These raise unless x holds matrices of float32 or float64.
void check_matrices(std::string_view op, const Tensor& x);
void check_square(std::string_view op, const Tensor& x);

inline Dims batch_of_matrices(const Tensor& x) { return x.sizes().slice(0, x.rank() - 2); }
inline Tensor transposed(const Tensor& x) { return transpose(x, -1, -2); }
inline Tensor wide(const Tensor& x) { return cast(x, DType::Float64); }
// For Routines but eigenvectors and LeastSquares, and for gradients. Large float32 matrices stay float32, for speed.
DType working_dtype(const Tensor& x);
// The product of several, from the left.
Tensor times(std::initializer_list<Tensor> factors);
Tensor identity_matrix(int64_t rows, int64_t columns, DType dtype);
// What lies on the diagonal with that offset and above it, or below it, with zeros elsewhere.
Tensor upper_part(const Tensor& x, int64_t offset = 0);
Tensor lower_part(const Tensor& x, int64_t offset = 0);
// A copy that lies as PyTorch's results do, which is as LAPACK leaves them.
Tensor by_columns(const Tensor& x, DType dtype);

// The matrices as a Routine takes them, once they are broadcast to the batch.
Tensor stacked(const Tensor& x, const Dims& batch, DType dtype = DType::Float64);
// The same in their working_dtype, with their own batch.
Tensor stacked_for_speed(const Tensor& x);

// Runs a Routine, and hands out the parts of its results in turn. They are float64, and have no history.
class RoutineResults {
 public:
  RoutineResults(Routine routine, Dims batch, std::initializer_list<Tensor> operands, int64_t width);

  // With the batch's axes before `shape`.
  Tensor next(const Dims& shape = {});
  Tensor next_matrix(int64_t rows, int64_t columns) { return transposed(next({columns, rows})); }
  // As another Routine takes them, once they are broadcast to that batch.
  Tensor whole(const Dims& batch) const;

 private:
  Dims batch_;
  Tensor rows_;
  int64_t taken_ = 0;
};

// Gives each of the factors of `a` its derivative, and returns them. `rule` gets the gradient of one, and all of the
// factors, in its working_dtype. Where the backward pass is itself recorded, they come from factorize(a), and so have
// history.
using Factors = std::vector<Tensor>;
using FactorRule = std::function<Tensor(size_t which, const Tensor& gradient, const Factors& factors)>;
Factors derive_factors(Factors factors, const Tensor& a, const std::function<Factors(const Tensor&)>& factorize,
                       const FactorRule& rule);

}  // namespace rl
