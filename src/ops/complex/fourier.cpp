// The fast Fourier transform, over the primitives. A length is split into small factors, and each is a product with a
// constant matrix, so the work runs in the matmul's kernels and its gradient follows.
#include "ops/complex/fourier.h"

#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <mutex>
#include <numbers>

#include "graph/views.h"
#include "ops/complex/complex.h"
#include "ops/tensor/rearranging.h"

namespace rl {
namespace {

// A length up to the first is one product. A longer one starts with a factor up to the second, and goes on with others
// up to the third where it has those. A prime beyond the fourth is too dear as a matrix.
constexpr int64_t kShortLength = 64;
constexpr int64_t kFirstFactor = 32;
constexpr int64_t kRadix = 16;
constexpr int64_t kLargestPrime = 256;
constexpr int64_t kTableBytes = int64_t{256} << 20;

struct Rotation {
  double cos;
  double sin;
};

// By `steps` of a `whole` turn, clockwise unless it is the inverse. Quarter turns are exact.
Rotation rotation(int64_t steps, int64_t whole, bool is_inverse) {
  const int64_t quarters = steps % whole * 4;
  const double angle = std::numbers::pi / 2 * static_cast<double>(quarters % whole) / static_cast<double>(whole);
  Rotation turned{std::cos(angle), std::sin(angle)};
  for (int64_t i = 0; i < quarters / whole; ++i) turned = {-turned.sin, turned.cos};
  return {turned.cos, is_inverse ? turned.sin : -turned.sin};
}

// What a part of an input contributes to a part of the result.
double weight_of(Rotation turn, int64_t plane_in, int64_t plane_out) {
  return plane_in == plane_out ? turn.cos : plane_out == 1 ? turn.sin : -turn.sin;
}

enum class Table : uint8_t { FromRight, FromLeft, Twiddles, Chirp };
using Place = std::array<int64_t, 4>;

// Tables are constants that outlive the call, so that plans pack them once.
Tensor table(Table kind, int64_t length, bool is_inverse, DType dtype, const Place& shape,
             const std::function<double(const Place&)>& element) {
  static struct Cache {
    std::mutex mutex;
    std::map<std::tuple<Table, int64_t, bool, DType, Place>, Tensor> tables;
    int64_t bytes = 0;
  }& cache = *new Cache;
  const std::tuple key(kind, length, is_inverse, dtype, shape);
  const std::lock_guard lock(cache.mutex);
  if (const auto known = cache.tables.find(key); known != cache.tables.end()) return known->second;
  const Tensor made = Tensor::allocate(dtype, Dims(shape.data(), shape.data() + shape.size()));
  std::byte* const memory = made.storage().buffer->data();
  for (int64_t i = 0; i < made.numel(); ++i) {
    const Place place{i / shape[3] / shape[2] / shape[1], i / shape[3] / shape[2] % shape[1], i / shape[3] % shape[2],
                      i % shape[3]};
    Scalar(element(place)).store(memory + i * size_of(dtype), dtype);
  }
  made.storage().mark_constant();
  if (cache.bytes > kTableBytes) {
    cache.tables.clear();
    cache.bytes = 0;
  }
  cache.bytes += made.numel() * size_of(dtype);
  return cache.tables[key] = made;
}

int64_t largest_divisor(int64_t number, int64_t limit) {
  while (number % limit != 0) --limit;
  return limit;
}

// In the order of their use. None if the length has a large prime factor.
Dims factors_of(int64_t length) {
  if (length <= kShortLength) return {length};
  Dims factors;
  while (length > 1) {
    int64_t factor = largest_divisor(length, factors.empty() ? kFirstFactor : kRadix);
    for (int64_t prime = kRadix + 1; factor == 1 && prime <= kLargestPrime; ++prime) {
      if (length % prime == 0) factor = prime;
    }
    if (factor == 1) return {};
    factors.push_back(factor);
    length /= factor;
  }
  return factors;
}

// The transform along the last axis of [..., planes * count], as one product: [..., planes_out * kept].
Tensor along_rows(const Tensor& x, int64_t planes, const Transform& transform) {
  const Place shape{planes, x.size(-1) / planes, transform.planes_out, transform.kept};
  const auto element = [&](const Place& at) {
    return weight_of(rotation(at[1] * at[3], transform.length, transform.is_inverse), at[0], at[2]);
  };
  const Tensor matrix = table(Table::FromRight, transform.length, transform.is_inverse, x.dtype(), shape, element);
  return batched_matmul(x, view(matrix, {x.size(-1), -1}));
}

// The same down the columns of [rows, 2 * length, columns]: [rows, planes_out * kept, columns].
Tensor along_columns(const Tensor& x, const Transform& transform) {
  const Place shape{transform.planes_out, transform.kept, 2, transform.length};
  const auto element = [&](const Place& at) {
    return weight_of(rotation(at[1] * at[3], transform.length, transform.is_inverse), at[2], at[0]);
  };
  const Tensor matrix = table(Table::FromLeft, transform.length, transform.is_inverse, x.dtype(), shape, element);
  return batched_matmul(view(matrix, {-1, x.size(1)}), x);
}

// Turns element (j, k) of [rows, 2, rest, factor, done] by j * k steps of a turn of rest * factor.
Tensor twiddled(const Tensor& x, bool is_inverse) {
  const int64_t length = x.size(2) * x.size(3);
  const auto element = [&](const Place& at) {
    return weight_of(rotation(at[2] * at[3], length, is_inverse), at[0], at[1]);
  };
  const Tensor turns = table(Table::Twiddles, length, is_inverse, x.dtype(), {2, 2, x.size(2), x.size(3)}, element);
  const auto term = [&](int64_t plane) {
    return slice(x, 1, plane, plane + 1) * unsqueeze(select(turns, 0, plane), -1);
  };
  return contiguous_copy(term(0) + term(1));
}

// Each factor takes the leading digit off an element's position, and puts one before the digits of the result's. Those
// lie innermost, so the results come out in order, and only the first factor moves elements between vector lanes.
Tensor by_factors(const Tensor& x, const Transform& transform, const Dims& factors) {
  const bool is_inverse = transform.is_inverse;
  const int64_t rows = x.size(0);
  const int64_t planes = x.size(1);
  int64_t done = factors[0];
  int64_t rest = transform.length / done;
  Tensor work = x.size(2) == transform.length ? x : pad_axis(x, 2, 0, transform.length - x.size(2));
  work = along_rows(transpose(reshape(work, {rows, planes * done, rest}), 1, 2), planes, {done, is_inverse, done});
  work = twiddled(transpose(view(work, {rows, rest, 2, done, 1}), 1, 2), is_inverse);
  for (const int64_t factor : factors.slice(1, factors.size() - 1)) {
    rest /= factor;
    work = along_columns(view(work, {rows, 2 * factor, rest * done}), {factor, is_inverse, factor});
    work = twiddled(transpose(view(work, {rows, 2, factor, rest, done}), 2, 3), is_inverse);
    done *= factor;
  }
  const int64_t kept = ceil_div(transform.kept, done);
  work = along_columns(view(work, {rows, 2 * rest, done}), {rest, is_inverse, kept, transform.planes_out});
  return slice(view(work, {rows, transform.planes_out, kept * done}), 2, 0, transform.kept);
}

Complex complex_transform(const Complex& z, const Transform& transform) {
  const Tensor planes = fourier(stack({z.re, z.im}, 1), transform);
  return {select(planes, 1, 0), select(planes, 1, 1)};
}

// Bluestein's way: 2jk = j² + k² - (k - j)² makes the transform a convolution, and that may have any longer length.
Tensor by_convolution(const Tensor& x, const Transform& transform) {
  const int64_t length = transform.length;
  const auto longer = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length - 1)));
  // Its end holds the negative positions.
  const Tensor chirps =
      table(Table::Chirp, length, transform.is_inverse, x.dtype(), {1, 2, 1, longer}, [&](const Place& at) {
        const __int128 distance = std::min(at[3], longer - at[3]);
        const auto steps = static_cast<int64_t>(distance * distance % static_cast<__int128>(2 * length));
        return distance < length ? weight_of(rotation(steps, 2 * length, transform.is_inverse), 0, at[1]) : 0;
      });
  const auto chirp = [&](int64_t count) {
    const Tensor first = slice(select(chirps, 0, 0), 2, 0, count);
    return Complex{select(first, 0, 0), select(first, 0, 1)};
  };
  const Complex signal{select(x, 1, 0), x.size(1) == 2 ? select(x, 1, 1) : Tensor()};
  const Transform forward{longer, false, longer};
  const Complex filter = complex_transform(conjugate(chirp(longer)), forward) / Complex{number(longer)};
  const Complex spectrum = complex_transform(signal * chirp(x.size(2)), forward) * filter;
  const Complex result = complex_transform(spectrum, {longer, true, transform.kept}) * chirp(transform.kept);
  return transform.planes_out == 1 ? unsqueeze(result.re, 1) : stack({result.re, result.im}, 1);
}

}  // namespace

Tensor fourier(const Tensor& x, const Transform& transform) {
  check_shape({x.size(0), transform.length, 2});
  const Dims factors = factors_of(transform.length);
  if (factors.empty()) return by_convolution(x, transform);
  if (factors.size() > 1) return by_factors(x, transform, factors);
  const Tensor result = along_rows(reshape(x, {x.size(0), x.size(1) * x.size(2)}), x.size(1), transform);
  return view(result, {x.size(0), transform.planes_out, transform.kept});
}

}  // namespace rl
