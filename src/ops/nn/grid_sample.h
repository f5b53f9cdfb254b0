#pragma once

#include <vector>
#include "graph/math.h"

// Reading an image between its pixels.
namespace rl {

// The weight of a pixel at a distance under cubic convolution, which Keys described. `slope` is its slope at 1.
Tensor cubic_weight(const Tensor& distance, double slope);

// A pixel along one axis that a sample draws on. It counts as 0 where it is not `inside`.
struct Tap {
  Tensor index;
  Tensor weight;
  Tensor inside;
};

// The two pixels around a position, of which those outside the image count as 0.
std::vector<Tap> linear_taps(const Tensor& position, int64_t size);

// The weighted sum over each choice of one tap for every spatial axis of x, which is [N, C, spatial...]. `batch` picks
// the image. It broadcasts with the taps, and the result has their shape and then C.
Tensor sum_taps(const Tensor& x, const Tensor& batch, const std::vector<std::vector<Tap>>& taps);

}  // namespace rl
