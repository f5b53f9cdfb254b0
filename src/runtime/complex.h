#pragma once

#include <functional>

#include "runtime/operator.h"

// A complex tensor is stored as its pairs: a real tensor whose last axis holds the two parts side by side. Only its
// domain tells it from that one, so views, writes and gradients need to know nothing of it. In the conjugate domain
// the second parts count negated, as they do under PyTorch's conjugate bit.
namespace rl {

inline Domain domain_of(const Tensor& x) { return x.impl()->domain; }
inline bool is_complex(const Tensor& x) { return domain_of(x) != Domain::Real; }

// These two take real tensors as well. The second gives the sizes and strides that a program sees, as a real tensor
// whose elements mean nothing.
inline DType dtype_of(const Tensor& x) { return is_complex(x) ? complex_type(x.dtype()) : x.dtype(); }
Tensor outline_of(const Tensor& x);

// Whether pairs lie in memory as complex numbers do.
bool lie_as_complex(const Tensor& pairs);
// The tensor that these are the pairs of: a view where it can be. In the real domain, they stay as they are.
Tensor from_pairs(const Tensor& pairs, Domain domain = Domain::Complex);
// The pairs that a tensor of `domain` with these values would have: a view if that is z's own.
Tensor pairs_of(const Tensor& z, Domain domain = Domain::Complex);
// The complex tensor over `whole`'s storage that has this outline.
Tensor with_outline(const Tensor& whole, const Dims& sizes, const IndexMap& map);

// The parts of a tensor of any domain, which are views unless they had to be negated. A real one has no `im`.
struct Complex {
  Tensor re;
  Tensor im = {};
};
Complex parts_of(const Tensor& x);
// Zeros for a real one.
Tensor imaginary(const Complex& z);
// A new tensor, laid out as the real part is and of its precision. The parts broadcast together.
Tensor joined(const Complex& z);

// As assign, for any domains. A real target takes the real part.
void assign_any(const Tensor& target, const Tensor& source);

// A call of an operator's real function, for a rule to change and to run.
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

// How an operator treats a complex tensor, number or dtype. Without a rule, it refuses them. A name with no package
// serves all packages, and a rule serves all overloads that take or give tensors.
using ComplexRule = std::function<Value(RealCall&)>;
void register_complex_rule(std::string_view name, ComplexRule rule);
const ComplexRule* find_complex_rule(std::string_view schema);
[[noreturn]] void refuse_complex(std::string_view schema);

// Whether an argument of this type is or holds a complex tensor, number or dtype.
bool is_complex_argument(const Type& type, const Value& value);

}  // namespace rl
