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
// Of a floating dtype, with the leading bit that is not stored.
constexpr int significant_bits(DType dtype) {
  return dtype == DType::Float64 ? 53 : dtype == DType::Float32 ? 24 : dtype == DType::Float16 ? 11 : 8;
}
// Raises for a number that a tensor of `dtype` cannot hold.
void check_fits(std::string_view op, Scalar value, DType dtype);
// Raises as PyTorch does where it has no kernel for a dtype.
[[noreturn]] void refuse_dtype(std::string_view op, DType dtype);

// Clamps that pass the whole gradient on where x equals the bound, where maximum would share it.
inline Tensor at_least(const Tensor& x, const Operand& low) { return where(x < low, low, x); }
inline Tensor at_most(const Tensor& x, const Operand& high) { return where(x > high, high, x); }
// clamp(x, min=0), whose gradient is 0 at 0.
Tensor positive_part(const Tensor& x);
// x to the power of 1 / degree. Its gradient at 0 is 0, as that of a norm is.
Tensor root(const Tensor& x, double degree);
// x * log(y), which is 0 where x is.
Tensor xlogy(const Operand& x, const Operand& y);
// log(exp(a) + exp(b)), of float32 or float64 tensors.
Tensor add_exponentials(const Tensor& a, const Tensor& b);
Tensor bessel_i0(const Tensor& x);
// Whether any element of a mask is true, which has to be computed for that.
bool holds_anywhere(const Tensor& mask);
// The same elements, through which no gradient flows.
Tensor detach(const Tensor& x);

}  // namespace rl
