#pragma once

#include "graph/tensor.h"

namespace rl {

// The mean over some axes, which are kept, as float64. That of a constant row is exact.
Tensor precise_mean(const Tensor& x, const Dims& axes);

// The mean and the biased variance of a float32 or float64 tensor over some axes, which are kept. Both stay accurate
// beside a large mean, and a constant row has exactly its value for a mean, and zeros for the rest.
struct Moments {
  Moments(const Tensor& x, const Dims& axes);

  Tensor inverse_deviation(double eps) const;
  // centred * inverse * weight + bias, where the last two may be absent.
  Tensor normalized(const Tensor& inverse, const Tensor& weight, const Tensor& bias) const;

  Tensor mean;
  Tensor centred;  // x - mean
  Tensor variance;
};

}  // namespace rl
