#pragma once

#include <vector>

#include "graph/tensor.h"

namespace rl {

// These read one triangle. The values rise, and come before the vectors.
Tensor symmetric_eigenvalues(const Tensor& a, bool upper);
std::vector<Tensor> symmetric_eigenvectors(const Tensor& a, bool upper);

}  // namespace rl
