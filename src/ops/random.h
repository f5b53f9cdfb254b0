#pragma once

#include "graph/tensor.h"

namespace rl {

// Zeroes each element with the probability, and scales the rest so that the mean stays. With 0 it gives x itself.
Tensor dropout(const Tensor& x, double probability);

}  // namespace rl
