#include "library/elimination.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "library/vectors.h"

namespace rl {
namespace {

constexpr int64_t kNarrowPanel = 8;

// It and eliminate() work on the columns from `begin` up to `end`, whose earlier steps are done, and exchange rows only
// in those.
template <class Real>
struct EliminateDirectly {
  // The first row from `first` on whose element is the largest in size. A NaN wins only if it comes first.
  template <int kBytes, int kLanes = kBytes / sizeof(Real)>
  [[gnu::always_inline]] static int64_t find_pivot(const Real* column, int64_t first, int64_t rows) {
    using Vector = VectorOf<Real, kBytes>::Type;
    Vector sizes{};
    Vector starts{};
    int64_t i = first + 1;
    for (; i + kLanes <= rows; i += kLanes) {
      const Vector x = *reinterpret_cast<const Vector*>(column + i);
      const Vector size = x < 0 ? -x : x;
      starts = size > sizes ? Vector{} + static_cast<Real>(i) : starts;
      sizes = size > sizes ? size : sizes;
    }
    int64_t chosen = first;
    Real largest = std::abs(column[first]);
    for (int lane = 0; i > first + 1 && lane < kLanes; ++lane) {
      const int64_t row = static_cast<int64_t>(starts[lane]) + lane;
      if (sizes[lane] > largest || (sizes[lane] == largest && largest > 0 && row < chosen)) {
        chosen = row;
        largest = sizes[lane];
      }
    }
    for (; i < rows; ++i) {
      chosen = std::abs(column[i]) > largest ? i : chosen;
      largest = std::max(largest, std::abs(column[i]));
    }
    return chosen;
  }

  template <int kBytes, int kLanes = kBytes / sizeof(Real)>
  [[gnu::always_inline]] static void run(const MatrixOf<Real>* matrix, Real* pivots, int64_t begin, int64_t end) {
    using Vector = VectorOf<Real, kBytes>::Type;
    const MatrixOf<Real> a = MatrixOf<Real>::by_columns(matrix->data, matrix->rows, matrix->columns, matrix->across);
    for (int64_t k = begin; k < end; ++k) {
      const int64_t chosen = find_pivot<kBytes>(&a(0, k), k, a.rows);
      pivots[k] = static_cast<Real>(chosen + 1);
      for (int64_t j = begin; j < end; ++j) std::swap(a(k, j), a(chosen, j));
      const Real pivot = a(k, k);
      if (pivot == 0) continue;
      // Dividing, where a reciprocal would be faster, makes equal rows cancel exactly.
      int64_t i = k + 1;
      for (; i < a.rows && (a.rows - i) % kLanes != 0; ++i) {
        const Real factor = a(i, k) /= pivot;
        for (int64_t j = k + 1; j < end; ++j) a(i, j) -= a(k, j) * factor;
      }
      for (; i < a.rows; i += kLanes) {
        const Vector factors = *reinterpret_cast<Vector*>(&a(i, k)) /= pivot;
        for (int64_t j = k + 1; j < end; ++j) *reinterpret_cast<Vector*>(&a(i, j)) -= a(k, j) * factors;
      }
    }
  }
};

// Carries the steps from `begin` up to `middle` on into the columns from there up to `end`. A thread takes its columns
// through all of that, while they are in its cache.
template <class Real>
void update_right(const MatrixOf<Real>& a, const Real* pivots, int64_t begin, int64_t middle, int64_t end) {
  constexpr double kCyclesPerMultiply = 1.0 / 8;
  const int64_t width = middle - begin;
  const int64_t multiplies = width * (a.rows - middle + width / 2);
  const double cycles = kCyclesPerMultiply * static_cast<double>(multiplies);
  share_columns(end - middle, cycles, [&](int64_t first, int64_t last) {
    const MatrixOf<Real> part = a.column_range(middle + first, middle + last);
    exchange_rows(part, pivots, begin, middle);
    substitute(a.block(begin, begin, width, width), false, true, part.row_range(begin, middle));
    add_product(part.row_range(middle, a.rows), -1, a.block(middle, begin, a.rows - middle, width),
                part.row_range(begin, middle));
  });
}

// By halves, as Toledo proposed, so that most of the work is products.
template <class Real>
void eliminate(const MatrixOf<Real>& a, Real* pivots, int64_t begin, int64_t end) {
  if (end - begin <= kNarrowPanel) {
    with_vectors<EliminateDirectly<Real>>(&a, pivots, begin, end);
    return;
  }
  const int64_t middle = begin + round_up((end - begin) / 2, kNarrowPanel);
  eliminate(a, pivots, begin, middle);
  update_right(a, pivots, begin, middle, end);
  eliminate(a, pivots, middle, end);
  exchange_rows(a.column_range(begin, middle), pivots, middle, end);
}

// These two keep a tiny matrix in registers, where rows are exchanged with no branch and no indexed store.
void exchange_if(bool condition, double& a, double& b) {
  const uint64_t difference = (std::bit_cast<uint64_t>(a) ^ std::bit_cast<uint64_t>(b)) & -uint64_t{condition};
  a = std::bit_cast<double>(std::bit_cast<uint64_t>(a) ^ difference);
  b = std::bit_cast<double>(std::bit_cast<uint64_t>(b) ^ difference);
}

template <int kSize>
void eliminate_tiny(double* data, double* pivots) {
  double a[kSize][kSize];
  std::memcpy(a, data, sizeof(a));
#pragma GCC unroll 4
  for (int k = 0; k < kSize; ++k) {
    int chosen = k;
    double largest = std::abs(a[k][k]);
#pragma GCC unroll 4
    for (int i = k + 1; i < kSize; ++i) {
      chosen += (i - chosen) * static_cast<int>(std::abs(a[k][i]) > largest);
      largest = std::max(largest, std::abs(a[k][i]));
    }
    pivots[k] = chosen + 1;
#pragma GCC unroll 4
    for (int i = k + 1; i < kSize; ++i) {
#pragma GCC unroll 4
      for (double* column : a) exchange_if(i == chosen, column[k], column[i]);
    }
    if (a[k][k] == 0) continue;
#pragma GCC unroll 4
    for (int i = k + 1; i < kSize; ++i) {
      a[k][i] /= a[k][k];
#pragma GCC unroll 4
      for (int j = k + 1; j < kSize; ++j) a[j][i] -= a[j][k] * a[k][i];
    }
  }
  std::memcpy(data, a, sizeof(a));
}

template <int kSize>
void solve_tiny(const double* a, const double* pivots, const Matrix& b) {
  for (int64_t j = 0; j < b.columns; ++j) {
    double x[kSize];
#pragma GCC unroll 4
    for (int i = 0; i < kSize; ++i) x[i] = b(i, j);
#pragma GCC unroll 4
    for (int k = 0; k < kSize; ++k) {
#pragma GCC unroll 4
      for (int i = k + 1; i < kSize; ++i) exchange_if(static_cast<int>(pivots[k]) == i + 1, x[k], x[i]);
#pragma GCC unroll 4
      for (int i = 0; i < k; ++i) x[k] -= a[i * kSize + k] * x[i];
    }
#pragma GCC unroll 4
    for (int k = kSize - 1; k >= 0; --k) {
#pragma GCC unroll 4
      for (int i = kSize - 1; i > k; --i) x[k] -= a[i * kSize + k] * x[i];
      b(k, j) = x[k] /= a[k * kSize + k];
    }
  }
}

constexpr std::array kTinyEliminations{eliminate_tiny<1>, eliminate_tiny<2>, eliminate_tiny<3>, eliminate_tiny<4>};
constexpr std::array kTinySolutions{solve_tiny<1>, solve_tiny<2>, solve_tiny<3>, solve_tiny<4>};

// Tiny matrices always come in float64.
bool is_tiny(const Matrix& a) { return a.rows == a.columns && a.rows <= std::ssize(kTinySolutions); }

}  // namespace

// Users can pass pivots of their own, so each is clamped.
template <class Real>
void exchange_rows(const MatrixOf<Real>& x, const Real* pivots, int64_t begin, int64_t end, bool undoes) {
  std::vector<std::pair<int64_t, int64_t>> exchanges;
  exchanges.reserve(end - begin);
  for (int64_t k = begin; k < end; ++k) {
    exchanges.emplace_back(k, std::clamp<int64_t>(static_cast<int64_t>(pivots[k]), 1, x.rows) - 1);
  }
  if (undoes) std::ranges::reverse(exchanges);
  // An exchange may have to wait for the one before, so several columns go together.
  constexpr int kTogether = 4;
  const int64_t pitch = x.across;
  int64_t j = 0;
  for (; j + kTogether <= x.columns; j += kTogether) {
    Real* const first = &x(0, j);
    for (const auto& [row, other] : exchanges) {
      if (row == other) continue;
      // Loads go first, since one that follows a store whole pages away may be made to wait for it.
      std::pair<Real, Real> held[kTogether];
#pragma GCC unroll 4
      for (int i = 0; i < kTogether; ++i) held[i] = {first[i * pitch + other], first[i * pitch + row]};
#pragma GCC unroll 4
      for (int i = 0; i < kTogether; ++i) std::tie(first[i * pitch + row], first[i * pitch + other]) = held[i];
    }
  }
  for (; j < x.columns; ++j) {
    Real* const column = &x(0, j);
    for (const auto& [row, other] : exchanges) std::swap(column[row], column[other]);
  }
}

template <class Real>
int64_t factorize_lu(const MatrixOf<Real>& a, Real* pivots) {
  const int64_t steps = std::min(a.rows, a.columns);
  if constexpr (std::same_as<Real, double>) {
    is_tiny(a) ? kTinyEliminations[steps - 1](a.data, pivots) : eliminate(a, pivots, 0, steps);
  } else {
    eliminate(a, pivots, 0, steps);
  }
  if (a.columns > steps) update_right(a, pivots, 0, steps, a.columns);
  for (int64_t k = 0; k < steps; ++k) {
    if (a(k, k) == 0) return k + 1;
  }
  return 0;
}

template <class Real>
void solve_with_lu(const MatrixOf<Real>& factors, const Real* pivots, bool transposes, const MatrixOf<Real>& b) {
  if constexpr (std::same_as<Real, double>) {
    if (is_tiny(factors) && !transposes) return kTinySolutions[factors.rows - 1](factors.data, pivots, b);
  }
  const MatrixOf<Real> a = transposes ? factors.transposed() : factors;
  if (!transposes) exchange_rows(b, pivots, 0, b.rows);
  substitute(a, false, !transposes, b);
  substitute(a, true, transposes, b);
  if (transposes) exchange_rows(b, pivots, 0, b.rows, true);
}

template <class Real>
void invert_with_lu(const MatrixOf<Real>& factors, const Real* pivots, const MatrixOf<Real>& x) {
  constexpr int64_t kStrip = 96;
  const int64_t size = x.rows;
  std::fill_n(x.data, size * size, 0);
  for (int64_t i = 0; i < size; ++i) x(i, i) = 1;
  if (size <= kStrip) return solve_with_lu(factors, pivots, false, x);
  // With the exchanges left to the end, each strip of columns starts with zeros that need no work.
  for (int64_t first = 0; first < size; first += kStrip) {
    const int64_t rest = size - first;
    substitute(factors.block(first, first, rest, rest), false, true,
               x.block(first, first, rest, std::min(kStrip, rest)));
  }
  substitute(factors, true, false, x);
  for (int64_t k = size; k-- > 0;) {
    const int64_t other = std::clamp<int64_t>(static_cast<int64_t>(pivots[k]), 1, size) - 1;
    if (other != k) std::swap_ranges(&x(0, k), &x(0, k) + size, &x(0, other));
  }
}

template void invert_with_lu(const MatrixOf<float>&, const float*, const MatrixOf<float>&);
template void invert_with_lu(const MatrixOf<double>&, const double*, const MatrixOf<double>&);
template int64_t factorize_lu(const MatrixOf<float>&, float*);
template void exchange_rows(const MatrixOf<float>&, const float*, int64_t, int64_t, bool);
template void solve_with_lu(const MatrixOf<float>&, const float*, bool, const MatrixOf<float>&);
template int64_t factorize_lu(const MatrixOf<double>&, double*);
template void exchange_rows(const MatrixOf<double>&, const double*, int64_t, int64_t, bool);
template void solve_with_lu(const MatrixOf<double>&, const double*, bool, const MatrixOf<double>&);

}  // namespace rl
