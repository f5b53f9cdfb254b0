#pragma once

#include "autograd/tape.h"
#include "graph/autograd_interface.h"
#include "graph/primitives.h"
#include "graph/views.h"

// Ways for an operator to choose its own derivative. Those of the primitives are declared in
// graph/autograd_interface.h.
namespace rl {

// Chooses which operand of a Max or Min gets the gradient where both are equal: Tie::Shared or Tie::Second.
Tensor break_ties(const Tensor& result, Prim prim, const Tensor& a, const Tensor& b, Tie tie);
// Replaces the derivative of a new result, where the chain rule over its steps would lose digits or meet 0 * inf, or
// would differ from PyTorch's at a kink. `rule` is given g and the inputs in the type that the result was computed in.
using GradientRule = std::function<Tensor(const Tensor& g, size_t input, std::span<const Tensor> inputs)>;
Tensor with_gradient(const Tensor& result, std::initializer_list<Tensor> inputs, GradientRule rule);
// The same for a function of one tensor.
Tensor with_gradient(const Tensor& result, const Tensor& x,
                     std::function<Tensor(const Tensor& g, const Tensor& x)> rule);
// What the gradient of one factor, x, needs of the other.
inline Saved save_for(const Tensor& other, const Tensor& x) { return is_tracked(x) ? Saved(other) : Saved(); }
// Records a zero derivative, for a result that is locally constant in its inputs.
Tensor derive_constant(const Tensor& result, std::span<const Tensor> inputs);
// A backward pass that reaches the result raises.
Tensor refuse_derivative(const Tensor& result, std::span<const Tensor> inputs, const std::string& what);

}  // namespace rl
