#pragma once

#include <string_view>

#include "graph/tensor.h"

// Products with a sparse matrix. No Tensor is sparse, so whoever has one passes the dense tensors that it is made of.
namespace rl {

// An element may have several entries, which add up.
struct SparseMatrix {
  SparseMatrix transposed() const { return {columns, rows, values, width, height}; }

  Tensor rows;
  Tensor columns;
  Tensor values;
  int64_t height;
  int64_t width;
};

// For each of so many entries, its row. `starts` has the first entry of each row and then their number, as in CSR.
Tensor rows_from_starts(const Tensor& starts, int64_t count);
// `dense` is a matrix or a vector. The terms of each result are reduced by "sum", "mean", "amax" or "amin".
Tensor sparse_product(const SparseMatrix& matrix, const Tensor& dense, std::string_view reduction);

}  // namespace rl
