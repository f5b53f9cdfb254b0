#pragma once

#include "graph/math.h"

// What the losses share.
namespace rl {

// The numbers are PyTorch's.
inline constexpr int64_t kNoReduction = 0;
inline constexpr int64_t kMeanReduction = 1;

// The losses themselves, their mean or their sum, as `dtype`.
Tensor reduce_losses(const Tensor& losses, int64_t reduction, DType dtype);

}  // namespace rl
