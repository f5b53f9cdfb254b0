// Arithmetic and elementary functions of complex tensors, as formulas over their parts.
#include <numbers>

#include "autograd/derivatives.h"
#include "graph/views.h"
#include "ops/complex/complex.h"
#include "ops/tensor/elementwise.h"
#include "ops/tensor/rearranging.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

Tensor sin(const Tensor& x) { return unary(Prim::Sin, x); }
Tensor cos(const Tensor& x) { return unary(Prim::Cos, x); }
Tensor is_infinite(const Tensor& x) { return eq(abs(x), kRealInfinity); }
Tensor is_nan(const Complex& z) { return z.im ? ne(z.re, z.re) | ne(z.im, z.im) : ne(z.re, z.re); }
Tensor has_infinity(const Complex& z) { return is_infinite(z.re) | is_infinite(imaginary(z)); }
Complex real_number(double value) { return {number(value)}; }
Complex times_i(const Complex& z) { return {-z.im, z.re}; }
Complex over_i(const Complex& z) { return {z.im, -z.re}; }

// With both parts, of that dtype.
Complex as_type(const Complex& z, DType dtype) { return {promoted(z.re, dtype), promoted(imaginary(z), dtype)}; }

// The imaginary part in the dtype that z shares with another operand, since two numbers would promote by themselves.
Tensor imaginary_like(const Complex& z, const Complex& other) {
  return promoted(z.im ? z.im : number(0), floating_type(result_type(z.re, other.re)));
}

Complex chosen(const Tensor& condition, const Complex& a, const Complex& b) {
  return {where(condition, a.re, b.re), where(condition, imaginary(a), imaginary(b))};
}

// What to divide the parts by so that their squares neither overflow nor vanish. The result does not depend on it.
Tensor scale_of(const Complex& z) {
  const Tensor larger = maximum(abs(detached(z.re)), abs(detached(z.im)));
  return where((larger > 0) & (larger < kRealInfinity), larger, 1);
}

}  // namespace

Complex operator+(const Complex& a, const Complex& b) {
  return {a.re + b.re, imaginary_like(a, b) + imaginary_like(b, a)};
}

Complex operator-(const Complex& a, const Complex& b) {
  return {a.re - b.re, imaginary_like(a, b) - imaginary_like(b, a)};
}

Complex operator*(const Complex& a, const Complex& b) {
  if (!b.im) return {a.re * b.re, a.im ? a.im * b.re : a.im};
  if (!a.im) return {a.re * b.re, a.re * b.im};
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

Complex operator/(const Complex& a, const Complex& b) {
  if (!b.im) return {a.re / b.re, a.im ? a.im / b.re : a.im};
  const Complex divisor = as_type(b, floating_type(result_type(a.re, b.re)));
  const Tensor scale = scale_of(divisor);
  const Complex unit = divisor / Complex{scale};
  const Tensor length = (unit.re * unit.re + unit.im * unit.im) * scale;
  // So a zero divisor gives infinities, and an infinite one zeros.
  const Tensor is_extreme = eq(length, 0) | is_infinite(length);
  return a * chosen(is_extreme, real_number(1), conjugate(unit)) / Complex{length};
}

Tensor magnitude(const Complex& z) {
  if (!z.im) return abs(z.re);
  if (z.re.dtype() == DType::Float32 && z.im.dtype() == DType::Float32) {
    // In float64 the squares neither overflow nor vanish.
    const Tensor re = cast(z.re, DType::Float64);
    const Tensor im = cast(z.im, DType::Float64);
    return where(has_infinity(z), kRealInfinity, cast(root(re * re + im * im, 2), DType::Float32));
  }
  const Tensor scale = scale_of(z);
  const Complex unit = z / Complex{scale};
  return where(has_infinity(z), kRealInfinity, root(unit.re * unit.re + unit.im * unit.im, 2) * scale);
}

namespace {

Tensor angle(const Complex& z) {
  return with_gradient(binary(Prim::Atan2, z.im, z.re), {z.re, z.im},
                       [](const Tensor& g, size_t input, std::span<const Tensor> parts) {
                         // At zero it has no gradient.
                         const Tensor length = magnitude({parts[0], parts[1]});
                         const Tensor safe = where(eq(length, 0), 1, length);
                         return g * ((input == 0 ? -parts[1] : parts[0]) / safe) / safe;
                       });
}

Complex sign(const Complex& z) {
  const Tensor length = magnitude(z);
  return chosen(eq(length, 0), real_number(0), z / Complex{where(eq(length, 0), 1, length)});
}

Complex exponential(const Complex& z) {
  const Tensor radius = exp(z.re);
  // With no radius, even an undefined angle gives zero.
  const Tensor turn = where(eq(z.re, -kRealInfinity), 0, z.im);
  return {radius * cos(turn), where(is_infinite(radius) & eq(turn, 0), 0, radius) * sin(turn)};
}

Complex exponential_minus_one(const Complex& z) {
  const Tensor half = sin(z.im / 2);
  return {unary(Prim::Expm1, z.re) * cos(z.im) - 2 * half * half, exponential(z).im};
}

Complex logarithm(const Complex& z) { return {log(magnitude(z)), angle(z)}; }

Complex logarithm_of_one_plus(const Complex& z) {
  const Tensor is_small = (abs(z.re) < 0.5) & (abs(z.im) < 0.5);
  const Complex small = chosen(is_small, z, real_number(0));
  const Complex plain = logarithm({z.re + 1, z.im});
  return {where(is_small, unary(Prim::Log1p, small.re * (small.re + 2) + small.im * small.im) / 2, plain.re), plain.im};
}

Complex square_root(const Complex& z) {
  const Tensor is_left = z.re < 0;
  const Tensor larger = sqrt(magnitude(z) / 2 + where(is_left, -z.re, z.re) / 2);
  const Tensor smaller = where(is_infinite(z.im), z.im, z.im / where(eq(larger, 0), 1, larger * 2));
  // The sign of a zero picks the side of the cut.
  const Tensor is_below = (z.im < 0) | (1 / detached(z.im) < 0);
  return chosen(is_left, chosen(is_below, -Complex{smaller, larger}, {smaller, larger}), {larger, smaller});
}

Complex reciprocal(const Complex& z) { return real_number(1) / z; }

Complex raised(const Complex& given, const Complex& exponent) {
  const DType dtype = floating_type(result_type(given.re, exponent.re));
  Complex base = as_type(given, dtype);
  if (exponent.re.is_number() && !exponent.im) {
    const double n = exponent.re.item().to_double();
    if (n == 0) return {power(base.re, 0)};
    if (n == 1) return base;
    if (n == 2 || n == 3) return n == 2 ? base * base : base * base * base;
    if (n == -1 || n == -2) return reciprocal(n == -1 ? base : base * base);
    if (std::abs(n) == 0.5) return n > 0 ? square_root(base) : reciprocal(square_root(base));
  }
  const Complex w = as_type(exponent, dtype);
  const Tensor is_zero = ~is_nonzero(base);
  const Tensor vanishes = is_zero & (w.re > 0);
  const Complex safe = chosen(vanishes | (is_zero & ~is_nonzero(w)), real_number(1), base);
  return chosen(vanishes, real_number(0), exponential(w * logarithm(safe)));
}

Complex sinh(const Complex& z) { return {unary(Prim::Sinh, z.re) * cos(z.im), unary(Prim::Cosh, z.re) * sin(z.im)}; }

Complex cosh(const Complex& z) { return {unary(Prim::Cosh, z.re) * cos(z.im), unary(Prim::Sinh, z.re) * sin(z.im)}; }

// In a form that stays finite for a large real part, and cancels nothing near the poles.
Complex hyperbolic_tangent(const Complex& z) {
  const Tensor side = cast(where(z.re < 0, -1, 1), z.re.dtype());
  const Tensor decay = exp(z.re * side * -2);
  const Tensor rest = -unary(Prim::Expm1, z.re * side * -2);
  const Tensor cosine = cos(z.im);
  return Complex{side * rest * (decay + 1), decay * 4 * sin(z.im) * cosine} /
         Complex{rest * rest + decay * 4 * cosine * cosine};
}

// The inverse functions go by two square roots, which puts the cuts in their places and avoids cancellation.
Complex arcsine(const Complex& z) {
  const Complex below = square_root({1 - z.re, -z.im});
  const Complex above = square_root({1 + z.re, z.im});
  return {binary(Prim::Atan2, z.re, (below * above).re), unary(Prim::Asinh, (conjugate(below) * above).im)};
}

Complex arccosine(const Complex& z) {
  const Complex below = square_root({1 - z.re, -z.im});
  const Complex above = square_root({1 + z.re, z.im});
  return {binary(Prim::Atan2, below.re, above.re) * 2, unary(Prim::Asinh, (conjugate(above) * below).im)};
}

Complex area_cosine(const Complex& z) {
  const Complex below = square_root({z.re - 1, z.im});
  const Complex above = square_root({z.re + 1, z.im});
  return {unary(Prim::Asinh, (conjugate(below) * above).re), binary(Prim::Atan2, below.im, above.re) * 2};
}

Complex area_tangent(const Complex& z) {
  return (logarithm_of_one_plus(z) - logarithm_of_one_plus(-z)) * real_number(0.5);
}

// A term that is to be added to `sum`, times a factor.
Complex scaled(const Complex& term, const Value& factor, const Complex& sum) {
  if (factor.is_int() && factor.as_int() == 1) return term;
  return as_type(term, floating_type(result_type(term.re, sum.re))) * unbox(factor, As<Complex>());
}

Value divide(RealCall& call) {
  const Value* mode = call.find("rounding_mode");
  if ((mode && !mode->is_none()) || call.find("out")) refuse_complex(call.schema->text);
  return joined(unbox(call.arguments[0], As<Complex>()) / unbox(call.arguments[1], As<Complex>()));
}

Tensor equal_elements(const Complex& a, const Complex& b) {
  return eq(a.re, b.re) & eq(imaginary_like(a, b), imaginary_like(b, a));
}

bool holds_everywhere(const Tensor& x) {
  return reduce(Prim::ReduceMin, x, all_axes(x.rank()), false).item().to_bool();
}

Tensor is_close(const Complex& a, const Complex& b, double relative, double absolute, bool equal_nan) {
  if (!a.im || !b.im || a.re.dtype() != b.re.dtype()) fail("isclose: the tensors must have one dtype");
  const Tensor distance = magnitude(a - b);
  const Tensor is_near = (distance < kRealInfinity) & (distance <= magnitude(b) * relative + absolute);
  return equal_elements(a, b) | is_near | (is_nan(a) & is_nan(b) & equal_nan);
}

Complex with_dtype(const Complex& z, const Value& dtype) {
  if (dtype.is_none()) return z;
  if (!is_complex(dtype.as_any_dtype())) fail_as(kUnsupported, "a product of complex values needs a complex dtype");
  return as_type(z, part_type(dtype.as_any_dtype()));
}

Complex part_of_axis(const Complex& z, int64_t axis, int64_t start, int64_t stop) {
  return {slice(z.re, axis, start, stop), slice(z.im, axis, start, stop)};
}

Complex padded_with_ones(const Complex& z, int64_t axis, int64_t count) {
  return {pad_axis(z.re, axis, count, 0, 1), pad_axis(z.im, axis, count, 0, 0)};
}

// Multiplies the halves of each axis until one element is left.
Complex product(const Complex& given, const std::optional<Dims>& dim, bool keep, const Value& dtype) {
  Complex z = with_dtype(given, dtype);
  const Dims axes = axes_or_all(z.re, dim);
  for (const int64_t axis : axes) {
    for (int64_t length = length_of(z.re, axis); length != 1; length = z.re.size(axis)) {
      const int64_t half = std::max<int64_t>(ceil_div(length, 2), 1);
      z = padded_with_ones(z, axis, 2 * half - length);
      z = part_of_axis(z, axis, 0, half) * part_of_axis(z, axis, half, 2 * half);
    }
  }
  return {sum_over(z.re, axes, keep), sum_over(z.im, axes, keep)};
}

// Each step doubles the run of elements that each holds the product of.
Complex running_product(const Complex& given, int64_t axis, const Value& dtype) {
  Complex z = with_dtype(given, dtype);
  for (int64_t run = 1; run < length_of(z.re, axis); run *= 2) {
    z = z * padded_with_ones(part_of_axis(z, axis, 0, -run), axis, run);
  }
  return z;
}

using Z = const Complex&;

const ComplexRules rules{
    {"add", +[](Z a, Z b, const Value& alpha) { return a + scaled(b, alpha, a); }},
    {"sub subtract", +[](Z a, Z b, const Value& alpha) { return a - scaled(b, alpha, a); }},
    {"rsub", +[](Z a, Z b, const Value& alpha) { return b - scaled(a, alpha, b); }},
    {"neg negative", +[](Z z) { return -z; }},
    {"mul multiply", +[](Z a, Z b) { return a * b; }},
    {"div divide true_divide", divide},
    {"addcmul", +[](Z z, Z a, Z b, const Value& factor) { return z + scaled(a * b, factor, z); }},
    {"addcdiv", +[](Z z, Z a, Z b, const Value& factor) { return z + scaled(a / b, factor, z); }},
    {"lerp", +[](Z a, Z b, Z weight) { return a + (b - a) * weight; }},
    {"pow", raised},
    {"square", +[](Z z) { return z * z; }},
    {"reciprocal", reciprocal},
    {"sqrt", square_root},
    {"rsqrt", +[](Z z) { return reciprocal(square_root(z)); }},
    {"abs absolute", magnitude},
    {"angle", angle},
    {"sgn", sign},

    {"exp", exponential},
    {"exp2", +[](Z z) { return exponential(z * real_number(std::numbers::ln2)); }},
    {"expm1", exponential_minus_one},
    {"log", logarithm},
    {"log2", +[](Z z) { return logarithm(z) * real_number(std::numbers::log2e); }},
    {"log10", +[](Z z) { return logarithm(z) * real_number(std::numbers::log10e); }},
    {"log1p", logarithm_of_one_plus},
    {"sigmoid", +[](Z z) { return reciprocal(exponential(-z) + real_number(1)); }},
    {"sinh", sinh},
    {"cosh", cosh},
    {"tanh", hyperbolic_tangent},
    {"sin", +[](Z z) { return over_i(sinh(times_i(z))); }},
    {"cos", +[](Z z) { return cosh(times_i(z)); }},
    {"tan", +[](Z z) { return over_i(hyperbolic_tangent(times_i(z))); }},
    {"asin arcsin", arcsine},
    {"acos arccos", arccosine},
    {"atan arctan", +[](Z z) { return over_i(area_tangent(times_i(z))); }},
    {"asinh arcsinh", +[](Z z) { return over_i(arcsine(times_i(z))); }},
    {"acosh arccosh", area_cosine},
    {"atanh arctanh", area_tangent},
    {"prod", product},
    {"cumprod", running_product},

    {"eq", equal_elements},
    {"ne not_equal", +[](Z a, Z b) { return ~equal_elements(a, b); }},
    {"equal", +[](Z a, Z b) { return a.re.sizes() == b.re.sizes() && holds_everywhere(equal_elements(a, b)); }},
    {"isclose", is_close},
    {"allclose", +[](Z a, Z b, double relative, double absolute,
                     bool equal_nan) { return holds_everywhere(is_close(a, b, relative, absolute, equal_nan)); }},
    {"isnan", is_nan},
    {"isinf", has_infinity},
    {"isfinite", +[](Z z) { return ~(is_nan(z) | has_infinity(z)); }},
    {"isreal", +[](Z z) { return eq(z.im, 0); }},
};

}  // namespace
}  // namespace rl
