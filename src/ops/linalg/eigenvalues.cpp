// Eigenvalues and eigenvectors, and the exponential of a matrix.
//
// The signs of the vectors, and the order of complex values, depend on how many rounds LAPACK takes, and so on the
// precision. They are found in the matrix's own dtype, as in PyTorch, so that they most often come out the same.
#include "ops/linalg/eigenvalues.h"

#include "ops/complex/complex.h"
#include "ops/linalg/linear_systems.h"
#include "ops/linalg/matrices.h"
#include "ops/tensor/rearranging.h"

namespace rl {
namespace {

using Input = const Tensor&;

bool names_upper(const std::string& triangle) {
  const bool upper = triangle == "U" || triangle == "u";
  if (!upper && triangle != "L" && triangle != "l") fail("linalg.eigh: UPLO must be 'L' or 'U', not '{}'", triangle);
  return upper;
}

Factors decompose_symmetric(Input a, bool upper, bool has_vectors) {
  check_square("linalg.eigh", a);
  const int64_t size = a.size(-1);
  const int64_t columns = has_vectors ? size : 0;
  const Dims batch = batch_of_matrices(a);
  const Tensor triangle = upper ? upper_part(detached(a)) : lower_part(detached(a));
  RoutineResults results({Routine::Eigh, (upper ? Routine::kUpper : 0) | (has_vectors ? Routine::kVectors : 0)}, batch,
                         {stacked(triangle, batch, has_vectors ? a.dtype() : working_dtype(a))},
                         size + size * columns + 1);
  Factors factors{contiguous_copy(cast(results.next({size}), a.dtype())),
                  by_columns(results.next_matrix(size, columns), a.dtype())};
  // Two values have a formula, through which a NaN passes.
  if (size > 2) {
    raise_where(ne(results.next(), 0), number(0), kLinAlgError, [](int64_t /*witness*/) {
      return "linalg.eigh: the algorithm failed to converge: a matrix is ill-conditioned, or not finite";
    });
  }
  return factors;
}

Tensor symmetric_gradient(size_t which, Input g, const Factors& factors) {
  const Tensor& vectors = factors[1];
  if (which == 0) return times({vectors * unsqueeze(g, -2), transposed(vectors)});
  const Tensor values = unsqueeze(factors[0], -2);
  const Tensor turns = times({transposed(vectors), g});
  const Tensor gaps = values - transposed(values) + identity_matrix(g.size(-1), g.size(-1), g.dtype());
  return times({vectors, (turns - transposed(turns)) * 0.5 / gaps, transposed(vectors)});
}

// As pairs of a real and an imaginary part.
Factors decompose_general(Input a, bool has_vectors) {
  check_square("linalg.eig", a);
  const int64_t size = a.size(-1);
  const int64_t columns = has_vectors ? size : 0;
  const Dims batch = batch_of_matrices(a);
  RoutineResults results({Routine::Eig, has_vectors ? Routine::kVectors : 0}, batch, {stacked(a, batch, a.dtype())},
                         2 * (size + size * columns) + 1);
  Factors factors{contiguous_copy(cast(results.next({size, 2}), a.dtype())),
                  clone(transpose(contiguous_copy(cast(results.next({columns, size, 2}), a.dtype())), -2, -3))};
  const Tensor status = results.next();
  raise_where(ne(status, status), number(0), kRuntimeError,
              [](int64_t /*witness*/) { return "linalg.eig: the input must not hold infinities or NaNs"; });
  raise_where(status > 0, number(0), kLinAlgError,
              [](int64_t /*witness*/) { return "linalg.eig: the algorithm failed to converge"; });
  return factors;
}

Complex from_last_axis(Input pairs) { return {select(pairs, -1, 0), select(pairs, -1, 1)}; }

Complex product_of(const Complex& a, const Complex& b) {
  return {times({a.re, b.re}) - times({a.im, b.im}), times({a.re, b.im}) + times({a.im, b.re})};
}

// With H for the conjugate transpose, it is the real part of V^-H X V^H, for an X that comes from one of the gradients.
Tensor general_gradient(size_t which, Input gradient, const Factors& factors) {
  const Complex g = from_last_axis(gradient);
  const Complex vectors = from_last_axis(factors[1]);
  const Complex adjoint{transposed(vectors.re), -transposed(vectors.im)};
  const int64_t size = vectors.re.size(-1);
  Complex sides;
  if (which == 0) {
    sides = Complex{unsqueeze(g.re, -1), unsqueeze(g.im, -1)} * adjoint;
  } else {
    const Complex values = from_last_axis(unsqueeze(factors[0], -3));
    const Tensor identity = identity_matrix(size, size, gradient.dtype());
    const Complex turns = product_of(adjoint, g);
    // The vectors have length 1, so no part of a gradient along one counts.
    const Complex allowed =
        turns - product_of(adjoint, vectors) * Complex{unsqueeze(diagonal(turns.re, 0, -2, -1), -2)};
    const Complex ratios =
        allowed / Complex{values.re - transposed(values.re) + identity, transposed(values.im) - values.im};
    sides = product_of(ratios * Complex{1 - identity}, adjoint);
  }
  // A complex system is a real one of twice the size.
  const Tensor system = cat({cat({adjoint.re, -adjoint.im}, -1), cat({adjoint.im, adjoint.re}, -1)}, -2);
  return slice(solve_general(system, cat({sides.re, sides.im}, -2)), -2, 0, size);
}

Factors general_eigenvectors(Input a) {
  return derive_factors(decompose_general(a, true), a, general_eigenvectors, general_gradient);
}

Tensor exponential(Input a) {
  check_square("linalg.matrix_exp", a);
  const int64_t size = a.size(-1);
  if (size <= 1) return exp(a);
  const Dims batch = batch_of_matrices(a);
  // The exponential of the transpose is the transpose of the exponential, so rows may stand for columns.
  RoutineResults results({Routine::Exponential}, batch, {stacked_for_speed(transposed(a))}, size * size);
  Tensor result = contiguous_copy(cast(results.next({size, size}), a.dtype()));
  if (!tracks({a})) return result;
  // The derivative is a corner of a larger exponential, as Mathias showed in 1996.
  return record(result, {a}, [size, saved = Saved(a)](Input g, size_t, Input) {
    const Tensor back = cast(transposed(saved.get()), working_dtype(g));
    const Tensor blocks = cat({cat({back, cast(g, back.dtype())}, -1), pad_axis(back, back.rank() - 1, size, 0)}, -2);
    return slice(slice(exponential(blocks), -2, 0, size), -1, size, 2 * size);
  });
}

const Operators operators{
    {"linalg_eigh(Tensor self, str UPLO='L') -> (Tensor eigenvalues, Tensor eigenvectors)",
     +[](Input a, const std::string& triangle) { return symmetric_eigenvectors(a, names_upper(triangle)); }, kExactOut},
    {"linalg_eigvalsh(Tensor self, str UPLO='L') -> Tensor",
     +[](Input a, const std::string& triangle) { return symmetric_eigenvalues(a, names_upper(triangle)); }, kExactOut},
    {"linalg_eig(Tensor self) -> (Tensor eigenvalues, Tensor eigenvectors)",
     +[](Input a) {
       const Factors pairs = general_eigenvectors(a);
       return Factors{from_pairs(pairs[0]), from_pairs(pairs[1])};
     }},
    {"linalg_eigvals(Tensor self) -> Tensor",
     +[](Input a) { return from_pairs((tracks({a}) ? general_eigenvectors(a) : decompose_general(a, false))[0]); }},
    {"linalg_matrix_exp(Tensor self) -> Tensor", exponential},
    {"matrix_exp(Tensor self) -> Tensor", exponential},
};

}  // namespace

Tensor symmetric_eigenvalues(const Tensor& a, bool upper) {
  return (tracks({a}) ? symmetric_eigenvectors(a, upper) : decompose_symmetric(a, upper, false))[0];
}

Factors symmetric_eigenvectors(const Tensor& a, bool upper) {
  const auto again = [upper](Input matrix) { return symmetric_eigenvectors(matrix, upper); };
  return derive_factors(decompose_symmetric(a, upper, true), a, again, symmetric_gradient);
}

}  // namespace rl
