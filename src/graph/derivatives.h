#pragma once

#include "graph/primitives.h"
#include "graph/tape.h"

// The derivative of each primitive. Each function records it for a result that has just been computed, if any input
// needs that, and gives the result. The rules are made of primitives, so they have derivatives too.
namespace rl {

Tensor derive_elementwise(const Tensor& result, Prim prim, std::span<const Tensor> operands);
// For Max and Min, with Tie::Shared or Tie::Second.
Tensor break_ties(const Tensor& result, Prim prim, const Tensor& a, const Tensor& b, Tie tie);
// For a copy or a cast.
Tensor derive_copy(const Tensor& result, const Tensor& x);
// Equal extremes share the gradient, unless it goes to the first.
Tensor derive_reduction(const Tensor& result, Prim reduction, const Tensor& x, const Dims& axes, Tie tie);
Tensor derive_scan(const Tensor& result, Prim reduction, const Tensor& x, int64_t axis);
// For a result in which x lies from `start` on.
Tensor derive_pad(const Tensor& result, const Tensor& x, const Dims& start);
Tensor derive_concat(const Tensor& result, std::span<const Tensor> parts, int64_t axis);
Tensor derive_gather(const Tensor& result, const Tensor& x, std::span<const Tensor> indices);
Tensor derive_scatter(const Tensor& result, const Tensor& x, std::span<const Tensor> indices, const Tensor& values,
                      Prim combiner);
Tensor derive_matmul(const Tensor& result, const Tensor& a, const Tensor& b);
Tensor derive_convolution(const Tensor& result, const Tensor& x, const Tensor& weight, const ConvGeometry& geometry);
// Replaces the derivative of a new result, where the chain rule over its steps would lose digits or meet 0 * inf, or
// would differ from PyTorch's at a kink. `rule` is given g and the inputs in the type that the result was computed in.
using GradientRule = std::function<Tensor(const Tensor& g, size_t input, std::span<const Tensor> inputs)>;
Tensor with_gradient(const Tensor& result, std::initializer_list<Tensor> inputs, GradientRule rule);
// The same for a function of one tensor.
Tensor with_gradient(const Tensor& result, const Tensor& x,
                     std::function<Tensor(const Tensor& g, const Tensor& x)> rule);
// For a result that does not change as the inputs do.
Tensor derive_constant(const Tensor& result, std::span<const Tensor> inputs);
// A backward pass that reaches the result raises.
Tensor refuse_derivative(const Tensor& result, std::span<const Tensor> inputs, const std::string& what);

// The same elements, with no history.
Tensor detached(const Tensor& x);

}  // namespace rl
