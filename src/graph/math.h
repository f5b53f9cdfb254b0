#pragma once

#include <initializer_list>

#include "graph/primitives.h"

// Elementwise maths with PyTorch's type promotion: the notation that operators are written in.
namespace rl {

// A tensor, or a number that stands for one.
struct Operand : Tensor {
  Operand(Tensor tensor) : Tensor(std::move(tensor)) {}
  Operand(Scalar value) : Tensor(number(value)) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T value) : Operand(Scalar(value)) {}
};

DType default_dtype();
// Tensors with dimensions outrank those with none, which outrank numbers, unless the lesser is of a higher category.
DType result_type(std::span<const Tensor> operands);
inline DType result_type(const Tensor& a, const Tensor& b) { return result_type(std::initializer_list<Tensor>{a, b}); }
// The dtype itself if it is floating, or else the default one.
DType floating_type(DType dtype);

// Promotes, and for a primitive of real maths, makes integers floating.
Tensor unary(Prim prim, const Tensor& x);
Tensor binary(Prim prim, const Operand& a, const Operand& b);

inline Tensor operator-(const Tensor& x) { return unary(Prim::Neg, x); }
inline Tensor operator~(const Tensor& x) { return unary(Prim::Not, x); }
inline Tensor operator+(const Operand& a, const Operand& b) { return binary(Prim::Add, a, b); }
inline Tensor operator-(const Operand& a, const Operand& b) { return binary(Prim::Sub, a, b); }
inline Tensor operator*(const Operand& a, const Operand& b) { return binary(Prim::Mul, a, b); }
// True division, whatever the dtypes.
Tensor operator/(const Operand& a, const Operand& b);
inline Tensor operator&(const Operand& a, const Operand& b) { return binary(Prim::And, a, b); }
inline Tensor operator|(const Operand& a, const Operand& b) { return binary(Prim::Or, a, b); }
inline Tensor operator^(const Operand& a, const Operand& b) { return binary(Prim::Xor, a, b); }
inline Tensor operator<(const Operand& a, const Operand& b) { return binary(Prim::Lt, a, b); }
inline Tensor operator<=(const Operand& a, const Operand& b) { return binary(Prim::Le, a, b); }
inline Tensor operator>(const Operand& a, const Operand& b) { return binary(Prim::Lt, b, a); }
inline Tensor operator>=(const Operand& a, const Operand& b) { return binary(Prim::Le, b, a); }
inline Tensor eq(const Operand& a, const Operand& b) { return binary(Prim::Eq, a, b); }
inline Tensor ne(const Operand& a, const Operand& b) { return binary(Prim::Ne, a, b); }
inline Tensor maximum(const Operand& a, const Operand& b) { return binary(Prim::Max, a, b); }
inline Tensor minimum(const Operand& a, const Operand& b) { return binary(Prim::Min, a, b); }
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);
// a * b + c, rounded once.
Tensor multiply_add(const Operand& a, const Operand& b, const Operand& c);

inline Tensor abs(const Tensor& x) { return unary(Prim::Abs, x); }
inline Tensor sqrt(const Tensor& x) { return unary(Prim::Sqrt, x); }
inline Tensor exp(const Tensor& x) { return unary(Prim::Exp, x); }
inline Tensor log(const Tensor& x) { return unary(Prim::Log, x); }
inline Tensor tanh(const Tensor& x) { return unary(Prim::Tanh, x); }
inline Tensor sigmoid(const Tensor& x) { return unary(Prim::Sigmoid, x); }

// A composite on 16-bit floats is computed on widened(x), and cast back once at its end.
inline Tensor widened(const Tensor& x) { return cast(x, compute_type(x.dtype())); }
// The same for an operand of a product, which a GPU takes in 16 bits.
inline Tensor as_factor(const Tensor& x) { return is_gpu(x.device()) ? x : widened(x); }

}  // namespace rl
