#pragma once

#include "graph/tensor.h"

namespace rl {

// A discrete Fourier transform with no scaling, of which only a part may be wanted.
struct Transform {
  int64_t length;
  bool is_inverse;
  int64_t kept;            // how many of the first results
  int64_t planes_out = 2;  // 1 for their real parts alone
};

// x is [rows, planes, count]: the real parts and, with a second plane, the imaginary ones. Elements from `count` up to
// the transform's length are zeros. The result is [rows, planes_out, kept]. Any length costs O(n log n).
Tensor fourier(const Tensor& x, const Transform& transform);

}  // namespace rl
