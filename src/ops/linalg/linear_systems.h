#pragma once

#include "graph/tensor.h"

namespace rl {

// Of each square matrix. Raises for a singular one.
Tensor inverse(const Tensor& a);
// These check nothing: X with A X = B. The second reads only the named triangle of A.
Tensor solve_general(const Tensor& a, const Tensor& b);
Tensor solve_triangular(const Tensor& a, const Tensor& b, bool upper, bool unit_diagonal = false);

}  // namespace rl
