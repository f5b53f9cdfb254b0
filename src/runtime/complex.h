#pragma once

#include <functional>

#include "runtime/operator.h"
#include "runtime/operator_traits.h"

// A complex tensor is stored as its "pairs": a real tensor whose last axis, of size 2, holds the real and imaginary
// parts. Only its Domain marks it as complex, so views, writes and gradients need no special case. In the conjugate
// domain, the stored imaginary parts are read as negated, as under PyTorch's conjugate bit.
namespace rl {

inline Domain domain_of(const Tensor& x) { return x.impl()->domain; }
inline bool is_complex(const Tensor& x) { return domain_of(x) != Domain::Real; }

// The dtype and the layout that a program sees. Both accept any tensor. The "outline" of a complex tensor is a
// real tensor with its visible sizes and strides (no last axis of 2), whose elements must not be read.
DType dtype_of(const Tensor& x);
Tensor outline_of(const Tensor& x);

// Whether the pairs can be viewed as complex numbers: the parts are adjacent, and each pair starts at an even offset.
bool lie_as_complex(const Tensor& pairs);
// Marks pairs as a complex tensor, copying them only if their layout requires it. Domain::Real returns them unchanged.
Tensor from_pairs(const Tensor& pairs, Domain domain = Domain::Complex);
// z's values as pairs in `domain`. This is a view if z is already in that domain.
Tensor pairs_of(const Tensor& z, Domain domain = Domain::Complex);
// A complex view of `whole`'s storage. The sizes and the map count complex elements.
Tensor with_outline(const Tensor& whole, const Dims& sizes, const IndexMap& map);

// The parts of a tensor of any domain, which are views unless they had to be negated. A real one has no `im`.
struct Complex {
  Tensor re;
  Tensor im = {};
};
Complex parts_of(const Tensor& x);
// The imaginary part, or zeros if there is none.
Tensor imaginary(const Complex& z);
// Builds a new complex tensor, with the layout and precision of the real part. The parts broadcast together.
Tensor joined(const Complex& z);

// As assign, for any domains. A real target takes the real part.
void assign_any(const Tensor& target, const Tensor& source);

// A pending call of an operator's real implementation. A ComplexRule edits its arguments and runs it, once or more.
struct RealCall {
  // Null if the schema has no such argument.
  Value* find(std::string_view name);
  Value run() { return run(*implementation); }
  // Gives the arguments to another function.
  Value run(const Implementation& other);

  const Schema* schema;
  const Implementation* implementation;
  std::vector<Value> arguments;  // in the schema's order
  std::vector<Value> rest;
};

// How an operator treats a complex tensor, number or dtype. Without a rule, it refuses them.
using ComplexRule = std::function<Value(RealCall&)>;
void register_complex_rule(OnComplex kind, ComplexRule rule);
// A name with no package serves all packages, and a formula serves all overloads that take or give tensors.
void register_complex_formula(std::string_view name, ComplexRule formula);
const ComplexRule* find_complex_rule(std::string_view schema, OnComplex kind);
[[noreturn]] void refuse_complex(std::string_view schema);

// Whether an argument of this type is or holds a complex tensor, number or dtype.
bool is_complex_argument(const Type& type, const Value& value);

}  // namespace rl
