#pragma once

#include <vector>

#include "graph/tensor.h"

namespace rl {

// U, the values and Vh.
std::vector<Tensor> singular_value_decomposition(const Tensor& a, bool is_full);
// The largest first.
Tensor singular_values(const Tensor& a);

}  // namespace rl
