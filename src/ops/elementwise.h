#pragma once

#include <limits>
#include <string_view>

#include "graph/math.h"

// What the elementwise operators share with other families.
namespace rl {

inline constexpr double kRealInfinity = std::numeric_limits<double>::infinity();

// x as a step of a composite whose result has `dtype`: converted, widened, and no longer a mere number.
Tensor promoted(const Tensor& x, DType dtype);
// Uses multiplies and roots for the common exponents.
Tensor power(const Tensor& x, Scalar exponent);

double largest_finite(DType dtype);
// Raises for a number that a tensor of `dtype` cannot hold.
void check_fits(std::string_view op, Scalar value, DType dtype);
// Raises as PyTorch does where it has no kernel for a dtype.
[[noreturn]] void refuse_dtype(std::string_view op, DType dtype);

}  // namespace rl
