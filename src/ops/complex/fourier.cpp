// The library transforms lengths that have only small prime factors. The others are brought to that form here.
#include "ops/complex/fourier.h"

#include <bit>
#include <numbers>

#include "autograd/tape.h"
#include "graph/views.h"
#include "ops/complex/complex.h"
#include "ops/tensor/rearranging.h"

namespace rl {
namespace {

using Input = const Tensor&;

bool has_small_factors(int64_t length) {
  for (int64_t factor = 2; factor <= Routine::kLargestFourierPrime && length > 1; ++factor) {
    while (length % factor == 0) length /= factor;
  }
  return length == 1;
}

bool can_be_halved(int64_t length) { return length % 2 == 0 && has_small_factors(length); }

// `shape` is that of one row of the result. A transform is linear, so its derivative needs only the gradient.
Tensor run(Routine::Kind kind, Input x, Dims shape, const std::function<Tensor(Input)>& adjoint) {
  const Tensor rows = run_routine({kind}, {&x, 1}, product(shape));
  if (tracks({x})) {
    record(rows, {x}, [=](Input g, size_t, Input) { return adjoint(reshape(g, replace_axes(g, 1, 2, shape))); });
  }
  shape.insert_at(0, x.size(0));
  return view(rows, shape);
}

Tensor is_own_mirror(int64_t count, int64_t length) {
  return unsqueeze(eq(iota(count), 0) | eq(iota(count) * 2, length), 1);
}

// In a whole spectrum, each of the others stands twice.
Tensor with_mirrors_weighted(Input half, int64_t length, double weight) {
  return where(is_own_mirror(half.size(1), length), half, half * weight);
}

Complex transformed(const Complex& z, int64_t length, bool is_inverse) {
  const Tensor pairs = fourier(pad_axis(stack({z.re, z.im}, 2), 1, 0, length - z.re.size(1)), is_inverse);
  return {select(pairs, 2, 0), select(pairs, 2, 1)};
}

// Bluestein's way: 2jk = j² + k² - (k - j)² makes the transform a convolution, and that may have any longer length.
Tensor by_convolution(Input pairs, bool is_inverse) {
  const int64_t length = pairs.size(1);
  if (length > INT32_MAX) fail_as(kUnsupported, "a Fourier transform of {} points is not supported", length);
  const auto longer = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length - 1)));
  // Its end holds the negative positions.
  const Tensor distances = unsqueeze(minimum(iota(longer), longer - iota(longer)), 0);
  const Tensor steps = cast(binary(Prim::Rem, distances * distances, 2 * length), DType::Float64);
  const Tensor angles = steps * ((is_inverse ? 1 : -1) * std::numbers::pi / static_cast<double>(length));
  const auto part = [&](Prim prim) { return cast(where(distances < length, unary(prim, angles), 0), pairs.dtype()); };
  const Complex whole_chirp{part(Prim::Cos), part(Prim::Sin)};
  const auto start_of = [&](const Complex& z) { return Complex{slice(z.re, 1, 0, length), slice(z.im, 1, 0, length)}; };
  const Complex chirp = start_of(whole_chirp);
  const Complex filter = transformed(conjugate(whole_chirp), longer, false) / Complex{number(longer)};
  const Complex spectrum =
      transformed(Complex{select(pairs, 2, 0), select(pairs, 2, 1)} * chirp, longer, false) * filter;
  const Complex result = start_of(transformed(spectrum, longer, true)) * chirp;
  return stack({result.re, result.im}, 2);
}

}  // namespace

Tensor is_always_zero(int64_t count, int64_t length) { return is_own_mirror(count, length) & eq(iota(2), 1); }

bool suits_columns(int64_t length, int64_t columns) {
  constexpr int64_t kMostLanes = 16;
  constexpr int64_t kLongestColumn = 8192;
  return columns >= kMostLanes && length <= kLongestColumn && has_small_factors(length);
}

Tensor fourier(const Tensor& pairs, bool is_inverse) {
  if (!has_small_factors(pairs.size(1))) return by_convolution(pairs, is_inverse);
  return run(is_inverse ? Routine::InverseFourier : Routine::Fourier, pairs, pairs.sizes().slice(1, pairs.rank()),
             [is_inverse](Input g) { return fourier(g, !is_inverse); });
}

Tensor to_half_spectrum(const Tensor& signals) {
  const int64_t length = signals.size(1);
  const int64_t count = length / 2 + 1;
  if (can_be_halved(length)) {
    return run(Routine::ToHalfSpectrum, signals, {count, 2},
               [length](Input g) { return from_half_spectrum(with_mirrors_weighted(g, length, 0.5), length); });
  }
  return where(is_always_zero(count, length), 0,
               slice(fourier(pad_axis(unsqueeze(signals, 2), 2, 0, 1), false), 1, 0, count));
}

Tensor from_half_spectrum(const Tensor& pairs, int64_t length) {
  if (can_be_halved(length)) {
    return run(Routine::FromHalfSpectrum, pairs, {length},
               [length](Input g) { return with_mirrors_weighted(to_half_spectrum(g), length, 2); });
  }
  const Tensor half = where(is_always_zero(pairs.size(1), length), 0, with_mirrors_weighted(pairs, length, 2));
  return select(fourier(pad_axis(half, 1, 0, length - pairs.size(1)), true), 2, 0);
}

}  // namespace rl
