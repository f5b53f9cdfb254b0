// The loops of the fast Fourier transform. They work on "points": a vector of real parts and then one of imaginary
// parts, in which each lane belongs to a transform of its own. So the butterflies never move anything between lanes.
#pragma once

#include <algorithm>
#include <utility>

#include "graph/attributes.h"
#include "library/vectors.h"

#define RL_INLINE [[gnu::always_inline]] inline

namespace rl {

template <class Real, int kBytes>
struct Point {
  using Vector = VectorOf<Real, kBytes>::Type;
  static constexpr int kLanes = kBytes / sizeof(Real);
  using Indices = std::make_integer_sequence<int, kLanes>;

  RL_INLINE static Point load(const Real* data, int64_t index, int re = 0) {
    const auto* vectors = reinterpret_cast<const Vector*>(data) + 2 * index;
    return {vectors[re], vectors[1 - re]};
  }
  RL_INLINE void store(Real* data, int64_t index, int re_place = 0) const {
    auto* vectors = reinterpret_cast<Vector*>(data) + 2 * index;
    vectors[re_place] = re;
    vectors[1 - re_place] = im;
  }

  // From and to one run of numbers whose parts alternate.
  template <int... kLane>
  RL_INLINE static Point from_pairs(const Real* pairs, std::integer_sequence<int, kLane...> /*lanes*/) {
    const Point both = load(pairs, 0);
    return {__builtin_shufflevector(both.re, both.im, 2 * kLane...),
            __builtin_shufflevector(both.re, both.im, 2 * kLane + 1 ...)};
  }
  template <int... kLane>
  RL_INLINE void to_pairs(Real* pairs, std::integer_sequence<int, kLane...> /*lanes*/) const {
    Point{__builtin_shufflevector(re, im, kLane / 2 + kLane % 2 * kLanes...),
          __builtin_shufflevector(re, im, (kLanes + kLane) / 2 + kLane % 2 * kLanes...)}
        .store(pairs, 0);
  }
  template <int... kLane>
  RL_INLINE Point reversed(std::integer_sequence<int, kLane...> /*lanes*/) const {
    return {__builtin_shufflevector(re, re, kLanes - 1 - kLane...),
            __builtin_shufflevector(im, im, kLanes - 1 - kLane...)};
  }

  // Transposes a square, by exchanging ever smaller blocks across its diagonal.
  template <int kBlock = kLanes / 2, int... kLane>
  RL_INLINE static void transpose(Vector* rows, std::integer_sequence<int, kLane...> lanes) {
#pragma GCC unroll 16
    for (int row = 0; row < kLanes; ++row) {
      if ((row & kBlock) != 0) continue;
      const Vector upper = rows[row];
      const Vector lower = rows[row + kBlock];
      rows[row] = __builtin_shufflevector(upper, lower, (kLane & kBlock) != 0 ? kLanes + kLane - kBlock : kLane...);
      rows[row + kBlock] =
          __builtin_shufflevector(upper, lower, (kLane & kBlock) != 0 ? kLanes + kLane : kLane + kBlock...);
    }
    if constexpr (kBlock > 1) transpose<kBlock / 2>(rows, lanes);
  }

  RL_INLINE Point operator+(const Point& other) const { return {re + other.re, im + other.im}; }
  RL_INLINE Point operator-(const Point& other) const { return {re - other.re, im - other.im}; }
  RL_INLINE Point operator*(Real factor) const { return {re * factor, im * factor}; }
  RL_INLINE Point operator*(const Point& other) const {
    return {re * other.re - im * other.im, re * other.im + im * other.re};
  }
  RL_INLINE Point operator*(const Real* pair) const {
    return {re * pair[0] - im * pair[1], re * pair[1] + im * pair[0]};
  }
  RL_INLINE Point over_i() const { return {im, -re}; }
  RL_INLINE Point conjugate() const { return {re, -im}; }

  Vector re;
  Vector im;
};

// One pass of Stockham's method, which leaves its results in order. It splits transforms of radix * count points,
// which lie `stride` apart, into `radix` transforms of `count` points each.
template <class Real>
struct FourierPass {
  const Real* from;
  Real* to;
  int64_t radix;
  int64_t count;
  int64_t stride;
  const Real* roots;  // as pairs, of which every `root_step`th is one of the transforms' own length
  int64_t root_step;
  int re;  // 1 exchanges the parts, which gives the inverse transform
};

struct Butterflies {
  template <int kRadix, class P, class Real>
  RL_INLINE static void transform(const P* x, P* y, const FourierPass<Real>& pass) {
    if constexpr (kRadix == 2) {
      y[0] = x[0] + x[1];
      y[1] = x[0] - x[1];
    } else if constexpr (kRadix == 4) {
      y[0] = (x[0] + x[2]) + (x[1] + x[3]);
      y[1] = (x[0] - x[2]) + (x[1] - x[3]).over_i();
      y[2] = (x[0] + x[2]) - (x[1] + x[3]);
      y[3] = (x[0] - x[2]) - (x[1] - x[3]).over_i();
    } else {
      // Opposite points meet the same cosine, and opposite sines.
      const int64_t radix = kRadix > 0 ? kRadix : pass.radix;
      y[0] = x[0];
#pragma GCC unroll 2
      for (int64_t k = 1; 2 * k < radix; ++k) {
        P even = x[0];
        P odd{};
#pragma GCC unroll 2
        for (int64_t j = 1, turn = k; 2 * j < radix; ++j, turn += turn + k < radix ? k : k - radix) {
          const Real* root = pass.roots + 2 * turn * pass.count * pass.root_step;
          even = even + (x[j] + x[radix - j]) * root[0];
          odd = odd + (x[j] - x[radix - j]) * root[1];
        }
        y[0] = y[0] + (x[k] + x[radix - k]);
        y[k] = even - odd.over_i();
        y[radix - k] = even + odd.over_i();
      }
    }
  }

  // A radix of 0 stands for any odd one.
  template <int kRadix, class P, class Real>
  RL_INLINE static void with_radix(const FourierPass<Real> pass) {
    const int64_t radix = kRadix > 0 ? kRadix : pass.radix;
    constexpr int kRoom = kRadix > 0 ? kRadix : Routine::kLargestFourierPrime;
    for (int64_t place = 0; place < pass.count; ++place) {
      for (int64_t member = 0; member < pass.stride; ++member) {
        P x[kRoom];
        P y[kRoom];
#pragma GCC unroll 5
        for (int64_t j = 0; j < radix; ++j) {
          x[j] = P::load(pass.from, member + pass.stride * (place + pass.count * j), pass.re);
        }
        transform<kRadix>(x, y, pass);
#pragma GCC unroll 5
        for (int64_t k = 0; k < radix; ++k) {
          if (k > 0 && place > 0) y[k] = y[k] * (pass.roots + 2 * place * k * pass.root_step);
          y[k].store(pass.to, member + pass.stride * (radix * place + k), pass.re);
        }
      }
    }
  }

  template <int kBytes, class Real>
  RL_INLINE static void run(const FourierPass<Real>* pass) {
    using P = Point<Real, kBytes>;
    switch (pass->radix) {
      case 2: with_radix<2, P>(*pass); break;
      case 3: with_radix<3, P>(*pass); break;
      case 4: with_radix<4, P>(*pass); break;
      case 5: with_radix<5, P>(*pass); break;
      default: with_radix<0, P>(*pass);
    }
  }
};

// Moves `count` rows of `width` numbers into the lanes of as many vectors, or back. Spare lanes repeat the last row.
template <bool kIntoLanes>
struct RowsAndLanes {
  template <int kBytes, class Real>
  RL_INLINE static void run(Real* rows, int64_t count, int64_t width, Real* lanes) {
    using P = Point<Real, kBytes>;
    using Vector = VectorOf<Real, kBytes>::Type;
    int64_t column = 0;
    for (; column + P::kLanes <= width; column += P::kLanes) {
      Vector square[P::kLanes];
      auto* const vectors = reinterpret_cast<Vector*>(lanes) + column;
#pragma GCC unroll 16
      for (int64_t i = 0; i < P::kLanes; ++i) {
        square[i] =
            kIntoLanes ? *reinterpret_cast<Vector*>(rows + std::min(i, count - 1) * width + column) : vectors[i];
      }
      P::transpose(square, typename P::Indices());
#pragma GCC unroll 16
      for (int64_t i = 0; i < P::kLanes; ++i) {
        (kIntoLanes ? vectors[i] : *reinterpret_cast<Vector*>(rows + std::min(i, count - 1) * width + column)) =
            square[i];
      }
    }
    for (; column < width; ++column) {
      for (int64_t i = 0; i < P::kLanes; ++i) {
        Real& in_row = rows[std::min(i, count - 1) * width + column];
        Real& in_lane = lanes[column * P::kLanes + i];
        kIntoLanes ? in_lane = in_row : in_row = in_lane;
      }
    }
  }
};

// The same for as many adjoining columns of complex numbers as there are lanes, in rows that lie `pitch` apart.
template <bool kIntoPoints>
struct ColumnsAndPoints {
  template <int kBytes, class Real>
  RL_INLINE static void run(const Real* from, int64_t count, int64_t pitch, Real* to) {
    using P = Point<Real, kBytes>;
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (kIntoPoints) {
        P::from_pairs(from + pitch * i, typename P::Indices()).store(to, i);
      } else {
        P::load(from, i).to_pairs(to + pitch * i, typename P::Indices());
      }
    }
  }
};

// Turns each of `count` points by its twiddles, and transposes each square of them, so that the lanes can be
// transformed in their turn. The last square may overlap the one before.
struct TurnLanes {
  template <int kBytes, class Real>
  RL_INLINE static void run(const Real* from, int64_t count, const Real* twiddles, int re, Real* to) {
    using P = Point<Real, kBytes>;
    using Vector = VectorOf<Real, kBytes>::Type;
    const int64_t squares = (count + P::kLanes - 1) / P::kLanes;
    for (int64_t square = 0; square < squares; ++square) {
      const int64_t first = std::min(square * P::kLanes, count - P::kLanes);
      Vector parts[2][P::kLanes];
#pragma GCC unroll 16
      for (int64_t i = 0; i < P::kLanes; ++i) {
        const P turned = P::load(from, first + i, re) * P::load(twiddles, first + i);
        parts[0][i] = turned.re;
        parts[1][i] = turned.im;
      }
      P::transpose(parts[0], typename P::Indices());
      P::transpose(parts[1], typename P::Indices());
#pragma GCC unroll 16
      for (int64_t i = 0; i < P::kLanes; ++i) P{parts[0][i], parts[1][i]}.store(to, square + squares * i, re);
    }
  }
};

// A real signal is transformed as half as many complex numbers. This step goes between the spectrum of those, and that
// of the signal, in either direction. Each has `count` + 1 numbers, and number k is found together with number count -
// k.
struct Unfold {
  template <class P, class Root>
  RL_INLINE static std::pair<P, P> of_two(const P& low, const P& high, const Root& root, bool is_inverse) {
    const P sum = low + high.conjugate();
    const P gap = low - high.conjugate();
    const P difference = is_inverse ? (gap.conjugate() * root).over_i().conjugate() : (gap * root).over_i();
    const float factor = is_inverse ? 1 : 0.5;
    return {(sum + difference) * factor, (sum - difference).conjugate() * factor};
  }

  // With `is_one_row`, both are pairs, and must not overlap.
  template <int kBytes, class Real>
  RL_INLINE static void run(const Real* from, int64_t count, const Real* roots, bool is_inverse, bool is_one_row,
                            Real* to) {
    using P = Point<Real, kBytes>;
    constexpr typename P::Indices kAll;
    for (int64_t k = 0; 2 * k <= count && !is_one_row; ++k) {
      const auto [low, high] = of_two(P::load(from, k), P::load(from, count - k), roots + 2 * k, is_inverse);
      low.store(to, k);
      high.store(to, count - k);
    }
    for (int64_t k = 0; 2 * k <= count && is_one_row; k += P::kLanes) {
      const int64_t mirror = count - k - (P::kLanes - 1);
      const auto [low, high] =
          of_two(P::from_pairs(from + 2 * k, kAll), P::from_pairs(from + 2 * mirror, kAll).reversed(kAll),
                 P::from_pairs(roots + 2 * k, kAll), is_inverse);
      low.to_pairs(to + 2 * k, kAll);
      high.reversed(kAll).to_pairs(to + 2 * mirror, kAll);
    }
  }
};

}  // namespace rl

#undef RL_INLINE
