#pragma once

#include "ops/define.h"
#include "runtime/complex.h"

// What the operators on complex values share. runtime/complex.h says how those are stored.
namespace rl {

// As a parameter, a tensor of any domain, as it is stored.
struct AnyTensor : Tensor {
  AnyTensor(Tensor tensor) : Tensor(std::move(tensor)) {}
};
inline AnyTensor unbox(const Value& value, As<AnyTensor>) { return value.is_none() ? Tensor() : value.as_any_tensor(); }

// As a parameter, Complex takes a tensor or a number, real or not. As a result, it is a new complex tensor.
Complex unbox(const Value& value, As<Complex>);
inline Value box(const Complex& z) { return joined(z); }

// Registers formulas for complex values when the library loads. Each serves the operators that its text names, with
// spaces between them.
struct ComplexRules {
  struct Entry {
    Entry(const char* names, Value (*rule)(RealCall&)) : names(names), rule(rule) {}
    // A formula: a function that takes the real operator's arguments in place of its own.
    template <class Result, class... Parameters>
    Entry(const char* names, Result (*formula)(Parameters...)) : Entry(Definition(names, formula)) {}
    explicit Entry(const Definition& formula);

    std::string_view names;
    ComplexRule rule;
  };
  ComplexRules(std::initializer_list<Entry> entries);
};

// These promote. A product or a quotient of real operands is real.
Complex operator+(const Complex& a, const Complex& b);
Complex operator-(const Complex& a, const Complex& b);
Complex operator*(const Complex& a, const Complex& b);
Complex operator/(const Complex& a, const Complex& b);
inline Complex operator-(const Complex& z) { return {-z.re, z.im ? -z.im : z.im}; }
inline Complex conjugate(const Complex& z) { return {z.re, z.im ? -z.im : z.im}; }
Tensor magnitude(const Complex& z);
inline Tensor is_nonzero(const Complex& z) { return z.im ? ne(z.re, 0) | ne(z.im, 0) : ne(z.re, 0); }

// The view that conj gives.
Tensor conjugate_view(const Tensor& x);

}  // namespace rl
