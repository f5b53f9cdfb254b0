// Elementwise functions of a number's digits and divisors.
#include "autograd/derivatives.h"
#include "ops/define.h"
#include "ops/tensor/elementwise.h"
#include "ops/tensor/memory_format.h"

namespace rl {
namespace {

using Input = const Tensor&;

Tensor bits_of(Input x) {
  return bitcast(x, x.dtype() == DType::Float64 ? DType::Int64 : is_half(x.dtype()) ? DType::Int16 : DType::Int32);
}

Tensor next_after(Input given, Input target) {
  const DType dtype = result_type(given, target);
  if (!is_floating(dtype)) refuse_dtype("nextafter", dtype);
  const Tensor x = cast(detached(given), dtype);
  const Tensor goal = cast(detached(target), dtype);
  // A zero takes the sign of its goal, and then grows.
  const Tensor start = bits_of(where(eq(x, 0), where(goal < 0, -abs(x), abs(x)), x));
  const Tensor next = bitcast(where(eq(x, 0) | eq(x < goal, x > 0), start + 1, start - 1), dtype);
  Tensor result = where(eq(x, goal) | ne(goal, goal), goal, where(ne(x, x), x, next));
  if (!tracks({given, target})) return result;
  return record(result, {given, target}, [moves = Saved(ne(x, goal))](Input g, size_t input, Input) {
    return where(moves.get() & (input == 0), g, 0);
  });
}

std::pair<Tensor, Tensor> split_exponent(Input input) {
  if (!is_floating(input.dtype())) fail("frexp needs a floating-point tensor, not one of dtype {}", input.dtype());
  const Tensor x = cast(input, DType::Float64);
  // Subnormal numbers hold no exponent until they are scaled up.
  const Tensor is_tiny = abs(x) < 0x1p-1000;
  const Tensor scaled = where(is_tiny, x * 0x1p64, x);
  const Tensor stored = binary(Prim::Shr, bits_of(detached(abs(scaled))), 52) - 1022;
  const Tensor has_exponent = ne(x, 0) & (abs(x) < kRealInfinity);
  const Tensor mantissa = where(has_exponent, scaled * binary(Prim::Pow, 2, cast(-stored, DType::Float64)), x);
  const Tensor exponent = where(has_exponent, where(is_tiny, stored - 64, stored), 0);
  return {copy_like(cast(mantissa, input.dtype()), input), copy_like(cast(exponent, DType::Int32), input)};
}

Tensor greatest_divisor(Input first, Input second) {
  const DType dtype = result_type(first, second);
  if (!is_integer(dtype)) refuse_dtype("gcd", dtype);
  Tensor a = abs(cast(first, dtype));
  Tensor b = abs(cast(second, dtype));
  do {
    for (int step = 0; step < 8; ++step) {
      const Tensor rest = binary(Prim::Rem, a, b);
      a = where(eq(b, 0), a, b);
      b = rest;
    }
  } while (holds_anywhere(ne(b, 0)));
  return a;
}

Tensor least_multiple(Input a, Input b) { return abs(binary(Prim::Div, a, greatest_divisor(a, b)) * b); }

const Operators operators{
    {"nextafter(Tensor self, Tensor other) -> Tensor", next_after},
    {"frexp(Tensor self) -> (Tensor mantissa, Tensor exponent)", split_exponent},
    {"gcd(Tensor self, Tensor other) -> Tensor", greatest_divisor},
    {"lcm(Tensor self, Tensor other) -> Tensor", least_multiple},
};

}  // namespace
}  // namespace rl
