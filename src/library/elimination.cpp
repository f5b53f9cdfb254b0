#include "library/elimination.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace rl {
namespace {

constexpr int64_t kNarrowPanel = 8;

// Both work on the columns from `begin` up to `end`, whose earlier steps are done, and exchange rows only in those.
void eliminate_directly(const Matrix& a, double* pivots, int64_t begin, int64_t end) {
  for (int64_t k = begin; k < end; ++k) {
    double* const column = &a(0, k);
    int64_t chosen = k;
    double largest = std::abs(column[k]);
    for (int64_t i = k + 1; i < a.rows; ++i) {
      chosen = std::abs(column[i]) > largest ? i : chosen;
      largest = std::max(largest, std::abs(column[i]));
    }
    pivots[k] = static_cast<double>(chosen + 1);
    for (int64_t j = begin; j < end; ++j) std::swap(a(k, j), a(chosen, j));
    const double pivot = column[k];
    if (pivot == 0) continue;
    // Dividing, where a reciprocal would be faster, makes equal rows cancel exactly.
#pragma omp simd
    for (int64_t i = k + 1; i < a.rows; ++i) column[i] /= pivot;
    for (int64_t j = k + 1; j < end; ++j) {
      if (a.rows > kNarrowPanel) {
        add_scaled(a.rows - k - 1, -a(k, j), column + k + 1, &a(k, j) + 1);
      } else {
        for (int64_t i = k + 1; i < a.rows; ++i) a(i, j) -= a(k, j) * column[i];
      }
    }
  }
}

// Carries the steps from `begin` up to `middle` on into the columns from there up to `end`.
void update_right(const Matrix& a, const double* pivots, int64_t begin, int64_t middle, int64_t end) {
  const int64_t width = middle - begin;
  const Matrix upper = a.block(begin, middle, width, end - middle);
  exchange_rows(a.column_range(middle, end), pivots, begin, middle);
  substitute(a.block(begin, begin, width, width), false, true, upper);
  add_product(a.block(middle, middle, a.rows - middle, end - middle), -1,
              a.block(middle, begin, a.rows - middle, width), upper);
}

// By halves, as Toledo proposed, so that most of the work is products.
void eliminate(const Matrix& a, double* pivots, int64_t begin, int64_t end) {
  if (end - begin <= kNarrowPanel) {
    eliminate_directly(a, pivots, begin, end);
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

bool is_tiny(const Matrix& a) { return a.rows == a.columns && a.rows <= std::ssize(kTinySolutions); }

}  // namespace

// Users can pass pivots of their own, so each is clamped.
void exchange_rows(const Matrix& x, const double* pivots, int64_t begin, int64_t end, bool undoes) {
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
    double* const first = &x(0, j);
    for (const auto& [row, other] : exchanges) {
      if (row == other) continue;
#pragma GCC unroll 4
      for (int i = 0; i < kTogether; ++i) std::swap(first[i * pitch + row], first[i * pitch + other]);
    }
  }
  for (; j < x.columns; ++j) {
    double* const column = &x(0, j);
    for (const auto& [row, other] : exchanges) std::swap(column[row], column[other]);
  }
}

int64_t factorize_lu(const Matrix& a, double* pivots) {
  const int64_t steps = std::min(a.rows, a.columns);
  is_tiny(a) ? kTinyEliminations[steps - 1](a.data, pivots) : eliminate(a, pivots, 0, steps);
  if (a.columns > steps) update_right(a, pivots, 0, steps, a.columns);
  for (int64_t k = 0; k < steps; ++k) {
    if (a(k, k) == 0) return k + 1;
  }
  return 0;
}

void solve_with_lu(const Matrix& factors, const double* pivots, bool transposes, const Matrix& b) {
  if (is_tiny(factors) && !transposes) {
    kTinySolutions[factors.rows - 1](factors.data, pivots, b);
    return;
  }
  const Matrix a = transposes ? factors.transposed() : factors;
  if (!transposes) exchange_rows(b, pivots, 0, b.rows);
  substitute(a, false, !transposes, b);
  substitute(a, true, transposes, b);
  if (transposes) exchange_rows(b, pivots, 0, b.rows, true);
}

}  // namespace rl
