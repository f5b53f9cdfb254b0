// The classical orthogonal polynomials, by their recurrences of three terms. Each element has its own degree, so the
// steps go on until every element has reached it. As in PyTorch, they have no derivative.
#include <cmath>

#include "graph/views.h"
#include "ops/define.h"
#include "ops/tensor/elementwise.h"

namespace rl {
namespace {

using Input = const Tensor&;

// Gives the polynomial of degree k + 1 from those of degrees k and k - 1.
using Step = Tensor (*)(Input x, double k, Input current, Input previous);

// The polynomial of degree 0 is 1, and `first` is that of degree 1. A NaN stays, so it ends an element's steps.
Tensor recur(Input x, Input degree, Input first, Step step) {
  constexpr int64_t kStepsPerLook = 8;
  Tensor previous = full(broadcast_shapes(x.sizes(), degree.sizes()), 1, x.dtype());
  Tensor current = where(degree > 0, first, previous);
  for (int64_t k = 1; k % kStepsPerLook != 1 || holds_anywhere((degree > k) & eq(current, current)); ++k) {
    const Tensor next = step(x, static_cast<double>(k), current, previous);
    previous = std::exchange(current, where(degree > k, next, current));
  }
  return where(degree < 0, 0, current);
}

enum class Kind : uint8_t { T, U, V, W };

// Within [-1, 1], a formula in the angle whose cosine is x serves for high degrees, where steps would take long.
Tensor chebyshev(Input given, Input degree, Kind kind, bool is_shifted) {
  constexpr int64_t kMostSteps = 8;
  const Tensor x = is_shifted ? given + given - 1 : given;
  const Tensor first = kind == Kind::T ? x : x + x + (kind == Kind::U ? 0 : kind == Kind::V ? -1 : 1);
  const Tensor has_formula = (abs(x) <= 1) & (degree > kMostSteps);
  const Tensor stepped =
      recur(x, where(has_formula, 0, degree), first,
            [](Input at, double, Input current, Input previous) { return (at + at) * current - previous; });
  // The angle is taken for |x|, so that only 0 is singular. Mirroring x exchanges V and W.
  const Tensor angle = unary(Prim::Acos, cast(abs(x), DType::Float64));
  const Tensor n = cast(degree, DType::Float64);
  const auto sines = [&](double shift) {
    return where(eq(angle, 0), n / shift + 1, unary(Prim::Sin, (n + shift) * angle) / unary(Prim::Sin, angle * shift));
  };
  const auto cosines = [&](double shift) {
    return unary(Prim::Cos, (n + shift) * angle) / unary(Prim::Cos, angle * shift);
  };
  const Tensor value = kind == Kind::T   ? cosines(0)
                       : kind == Kind::U ? sines(1)
                                         : where(eq(x < 0, kind == Kind::V), sines(0.5), cosines(0.5));
  return where(has_formula, cast(where((x < 0) & eq(degree & 1, 1), -value, value), x.dtype()), stepped);
}

template <Kind kind, bool is_shifted>
Tensor chebyshev(Input x, Input degree) {
  return chebyshev(x, degree, kind, is_shifted);
}

// PyTorch gives NaN past a degree at which most values overflow.
template <bool is_physicists>
Tensor hermite(Input x, Input degree) {
  const Tensor is_too_high = degree > (x.dtype() == DType::Float64 ? 512 : 128);
  const Step step = [](Input at, double k, Input current, Input previous) {
    return is_physicists ? (at + at) * current - previous * (2 * k) : at * current - previous * k;
  };
  return where(is_too_high, std::nan(""), recur(x, where(is_too_high, 0, degree), is_physicists ? x + x : x, step));
}

Tensor laguerre(Input x, Input degree) {
  return recur(x, where(eq(x, 0), minimum(degree, 0), degree), 1 - x,
               [](Input at, double k, Input current, Input previous) {
                 return ((2 * k + (1 - at)) * current - previous * k) / (k + 1);
               });
}

// At 1 and -1, only the parity of the degree counts.
Tensor legendre(Input x, Input degree) {
  const Tensor steps = where(eq(abs(x), 1) & (degree > 0), degree & 1, degree);
  return recur(x, steps, x, [](Input at, double k, Input current, Input previous) {
    return (at * (2 * k + 1) * current - previous * k) / (k + 1);
  });
}

// A degree is truncated, and one that fits no int64 counts as negative.
Tensor evaluate(const Operand& x, const Operand& degree, Tensor (*polynomial)(Input, Input)) {
  if (x.is_number() && degree.is_number()) fail_as(kTypeError, "an orthogonal polynomial needs a tensor");
  const DType dtype = floating_type(result_type(x, degree));
  if (is_half(dtype)) refuse_dtype("an orthogonal polynomial", dtype);
  const Tensor n = promoted(detached(degree), dtype);
  return polynomial(promoted(detached(x), dtype), cast(where(abs(n) < 0x1p63, n, -1), DType::Int64));
}

template <Tensor (*polynomial)(Input, Input)>
Tensor evaluate(const Operand& x, const Operand& degree) {
  return evaluate(x, degree, polynomial);
}

#define RL_POLYNOMIAL(name, ...) \
  {"special_" name "(Operand x, Operand n) -> Tensor", evaluate<__VA_ARGS__>, kNoGradient}

const Operators operators{
    RL_POLYNOMIAL("chebyshev_polynomial_t", chebyshev<Kind::T, false>),
    RL_POLYNOMIAL("chebyshev_polynomial_u", chebyshev<Kind::U, false>),
    RL_POLYNOMIAL("chebyshev_polynomial_v", chebyshev<Kind::V, false>),
    RL_POLYNOMIAL("chebyshev_polynomial_w", chebyshev<Kind::W, false>),
    RL_POLYNOMIAL("shifted_chebyshev_polynomial_t", chebyshev<Kind::T, true>),
    RL_POLYNOMIAL("shifted_chebyshev_polynomial_u", chebyshev<Kind::U, true>),
    RL_POLYNOMIAL("shifted_chebyshev_polynomial_v", chebyshev<Kind::V, true>),
    RL_POLYNOMIAL("shifted_chebyshev_polynomial_w", chebyshev<Kind::W, true>),
    RL_POLYNOMIAL("hermite_polynomial_h", hermite<true>),
    RL_POLYNOMIAL("hermite_polynomial_he", hermite<false>),
    RL_POLYNOMIAL("laguerre_polynomial_l", laguerre),
    RL_POLYNOMIAL("legendre_polynomial_p", legendre),
};

#undef RL_POLYNOMIAL

}  // namespace
}  // namespace rl
