#pragma once

#include "graph/tensor.h"

namespace rl {

// Of each square matrix. Raises for a singular one.
Tensor inverse(const Tensor& a);

}  // namespace rl
