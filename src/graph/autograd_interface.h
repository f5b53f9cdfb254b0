#pragma once

#include "graph/primitives.h"

// What the primitives tell autograd, which defines these functions.
namespace rl {

// Each of these takes a result that has just been computed, records its derivative if any input needs one, and returns
// the result. The derivatives are made of primitives, so they have derivatives too.
Tensor derive_elementwise(const Tensor& result, Prim prim, std::span<const Tensor> operands);
// For a copy or a cast.
Tensor derive_copy(const Tensor& result, const Tensor& x);
// Equal extremes share the gradient, unless it goes to the first.
Tensor derive_reduction(const Tensor& result, Prim reduction, const Tensor& x, const Dims& axes, Tie tie);
Tensor derive_scan(const Tensor& result, Prim reduction, const Tensor& x, int64_t axis);
// For a result in which x lies from `start` on.
Tensor derive_pad(const Tensor& result, const Tensor& x, const Dims& start);
Tensor derive_concat(const Tensor& result, std::span<const Tensor> parts, int64_t axis);
Tensor derive_gather(const Tensor& result, const Tensor& x, const Places& places);
Tensor derive_scatter(const Tensor& result, const Tensor& x, const Places& places, const Tensor& values, Prim combiner);
Tensor derive_matmul(const Tensor& result, const Tensor& a, const Tensor& b);
Tensor derive_convolution(const Tensor& result, const Tensor& x, const Tensor& weight, const ConvGeometry& geometry);

// Lets a new view follow its source's history.
void record_view(const Tensor& view, const Tensor& source);
// To be called before `source`, which has the target's dtype, is written to it.
void before_write(const Tensor& target, const Tensor& source);

}  // namespace rl
