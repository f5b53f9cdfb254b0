#pragma once

#include <cstdint>

#include "library/library.h"

// The arithmetic in which decompositions spend their time, for float and double.
namespace rl {

// A view. One of its steps is 1, and in a matrix that lies column by column, as LAPACK's do, that is `down`.
template <class Real>
struct MatrixOf {
  // Whoever passes read-only memory does not write through the view.
  static MatrixOf by_columns(const Real* data, int64_t rows, int64_t columns, int64_t column_step) {
    return {const_cast<Real*>(data), rows, columns, 1, column_step};
  }

  Real& operator()(int64_t row, int64_t column) const { return data[row * down + column * across]; }
  MatrixOf transposed() const { return {data, columns, rows, across, down}; }
  MatrixOf block(int64_t row, int64_t column, int64_t height, int64_t width) const {
    return {data + row * down + column * across, height, width, down, across};
  }
  MatrixOf row_range(int64_t begin, int64_t end) const { return block(begin, 0, end - begin, columns); }
  MatrixOf column_range(int64_t begin, int64_t end) const { return block(0, begin, rows, end - begin); }

  Real* data;
  int64_t rows;
  int64_t columns;
  int64_t down;
  int64_t across;
};

using Matrix = MatrixOf<double>;

// Lends threads to this thread's products while it lives. They cannot be passed along, since LAPACK stands in between.
class ProductWorkers {
 public:
  explicit ProductWorkers(const Workers& workers);
  ProductWorkers(const ProductWorkers&) = delete;
  ProductWorkers& operator=(const ProductWorkers&) = delete;
  ~ProductWorkers();
};

// Calls `work` with one part of the columns for each of those threads, if each column's `cycles` repay that. What it
// does then stays on that thread.
void share_columns(int64_t columns, double cycles, const std::function<void(int64_t begin, int64_t end)>& work);

// y += factor * x
template <class Real>
void add_scaled(int64_t count, double factor, const Real* x, Real* y);
// One pass over `a`, which lies column by column, for sums += a * factors and for dots += a' * x. Either pair may be
// null.
template <class Real>
void multiply_vectors(const MatrixOf<Real>& a, const Real* factors, Real* sums, const Real* x, Real* dots);
// c += factor * a * b
template <class Real>
void add_product(const MatrixOf<Real>& c, double factor, const MatrixOf<Real>& a, const MatrixOf<Real>& b);
// A factor of 0 clears NaNs too.
template <class Real>
void scale(const MatrixOf<Real>& x, double factor);
// b becomes the solution of a * x = b. Only the named triangle of `a` is read.
template <class Real>
void substitute(const MatrixOf<Real>& a, bool is_upper, bool has_unit_diagonal, const MatrixOf<Real>& b);

}  // namespace rl
