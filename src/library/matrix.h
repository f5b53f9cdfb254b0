#pragma once

#include <cstdint>

#include "library/library.h"

// The float64 arithmetic in which decompositions spend their time.
namespace rl {

// A view. One of its steps is 1, and in a matrix that lies column by column, as LAPACK's do, that is `down`.
struct Matrix {
  // Whoever passes read-only memory does not write through the view.
  static Matrix by_columns(const double* data, int64_t rows, int64_t columns, int64_t column_step) {
    return {const_cast<double*>(data), rows, columns, 1, column_step};
  }

  double& operator()(int64_t row, int64_t column) const { return data[row * down + column * across]; }
  Matrix transposed() const { return {data, columns, rows, across, down}; }
  Matrix block(int64_t row, int64_t column, int64_t height, int64_t width) const {
    return {data + row * down + column * across, height, width, down, across};
  }
  Matrix row_range(int64_t begin, int64_t end) const { return block(begin, 0, end - begin, columns); }
  Matrix column_range(int64_t begin, int64_t end) const { return block(0, begin, rows, end - begin); }

  double* data;
  int64_t rows;
  int64_t columns;
  int64_t down;
  int64_t across;
};

// Lends threads to this thread's products while it lives. They cannot be passed along, since LAPACK stands in between.
class ProductWorkers {
 public:
  explicit ProductWorkers(const Workers& workers);
  ProductWorkers(const ProductWorkers&) = delete;
  ProductWorkers& operator=(const ProductWorkers&) = delete;
  ~ProductWorkers();
};

// y += factor * x
void add_scaled(int64_t count, double factor, const double* x, double* y);
double dot(int64_t count, const double* x, const double* y);
// c += factor * a * b
void add_product(const Matrix& c, double factor, const Matrix& a, const Matrix& b);
// A factor of 0 clears NaNs too.
void scale(const Matrix& x, double factor);
// b becomes the solution of a * x = b. Only the named triangle of `a` is read.
void substitute(const Matrix& a, bool is_upper, bool has_unit_diagonal, const Matrix& b);

}  // namespace rl
