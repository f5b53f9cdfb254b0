#include "library/matrix.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "library/vectors.h"

namespace rl {
namespace {

template <class Real>
struct AddScaled {
  template <int kBytes, int kLanes = kBytes / sizeof(Real)>
  [[gnu::always_inline]] static void run(int64_t count, Real factor, const Real* x, Real* y) {
    using Vector = VectorOf<Real, kBytes>::Type;
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
      *reinterpret_cast<Vector*>(y + i) += factor * *reinterpret_cast<const Vector*>(x + i);
    }
    for (; i < count; ++i) y[i] += factor * x[i];
  }
};

// As multiply_vectors. Several columns share each load of the vectors.
template <class Real, bool kSums, bool kDots>
struct MultiplyVectors {
  template <int kBytes, int kCount, int kLanes = kBytes / sizeof(Real)>
  [[gnu::always_inline]] static void take(const MatrixOf<Real>& a, int64_t first, const Real* factors, Real* sums,
                                          const Real* x, Real* dots) {
    using Vector = VectorOf<Real, kBytes>::Type;
    const Real* const data = &a(0, first);
    const auto [rows, pitch] = std::pair(a.rows, a.across);
    Real scales[kCount] = {};
    for (int j = 0; kSums && j < kCount; ++j) scales[j] = factors[first + j];
    Vector totals[kCount] = {};
    int64_t i = 0;
    for (; i + kLanes <= rows; i += kLanes) {
      Vector sum{};
      if constexpr (kSums) sum = *reinterpret_cast<Vector*>(sums + i);
#pragma GCC unroll 8
      for (int j = 0; j < kCount; ++j) {
        const Vector column = *reinterpret_cast<const Vector*>(data + j * pitch + i);
        if constexpr (kSums) sum += scales[j] * column;
        if constexpr (kDots) totals[j] += column * *reinterpret_cast<const Vector*>(x + i);
      }
      if constexpr (kSums) *reinterpret_cast<Vector*>(sums + i) = sum;
    }
#pragma GCC unroll 8
    for (int j = 0; j < kCount; ++j) {
      Real total = 0;
      for (int lane = 0; kDots && lane < kLanes; ++lane) total += totals[j][lane];
      for (int64_t rest = i; rest < rows; ++rest) {
        if constexpr (kSums) sums[rest] += scales[j] * data[j * pitch + rest];
        if constexpr (kDots) total += data[j * pitch + rest] * x[rest];
      }
      if constexpr (kDots) dots[first + j] += total;
    }
  }

  template <int kBytes>
  [[gnu::always_inline]] static void run(const MatrixOf<Real>* a, const Real* factors, Real* sums, const Real* x,
                                         Real* dots) {
    constexpr int kTogether = kSums ? 4 : 8;
    int64_t j = 0;
    for (; j + kTogether <= a->columns; j += kTogether) take<kBytes, kTogether>(*a, j, factors, sums, x, dots);
    for (; j < a->columns; ++j) take<kBytes, 1>(*a, j, factors, sums, x, dots);
  }
};

// A block of the left operand stays in the second-level cache, and a strip of the right one in the first.
constexpr int64_t kBlockRows = 128;
constexpr int64_t kBlockDepth = 256;
constexpr int64_t kFewColumns = 8;
constexpr int64_t kWholeTiles = 12;  // columns that tiles of any width fill

// c += factor * a * b, for one block of `a`. The result lies column by column.
template <class Real>
struct AddBlockProduct {
  // Copies `count` rows from `first` on, so that they adjoin. Rows beyond the last repeat it.
  template <int64_t kCount>
  [[gnu::always_inline]] static void pack(const MatrixOf<Real>& x, int64_t first, Real* packed) {
    const bool is_plain = x.down == 1 && first + kCount <= x.rows;
    for (int64_t k = 0; is_plain && k < x.columns; ++k) {
      std::memcpy(packed + k * kCount, &x(first, k), kCount * sizeof(Real));
    }
    for (int64_t i = 0; !is_plain && i < kCount; ++i) {
      const Real* row = &x(std::min(first + i, x.rows - 1), 0);
      for (int64_t k = 0; k < x.columns; ++k) packed[k * kCount + i] = row[k * x.across];
    }
  }

  // For the rows from `begin` up to `end`, in tiles of so many vectors and columns.
  template <int kBytes, int kVectors, int64_t kTileColumns, int kLanes = kBytes / sizeof(Real)>
  [[gnu::always_inline]] static void take(const MatrixOf<Real>& c, Real factor, const MatrixOf<Real>& a,
                                          const MatrixOf<Real>& b, Real* panels, int64_t begin, int64_t end) {
    using Vector = VectorOf<Real, kBytes>::Type;
    constexpr int64_t kTileRows = int64_t{kVectors} * kLanes;
    const int64_t depth = a.columns;
    // Whole tiles that are read only a few times are read where they lie.
    const int64_t first_packed = a.down == 1 && c.columns <= kFewColumns ? end - (end - begin) % kTileRows : begin;
    for (int64_t row = first_packed; row < end; row += kTileRows) pack<kTileRows>(a, row, panels + row * depth);
    for (int64_t column = 0; begin < end && column < c.columns; column += kTileColumns) {
      const Real* right[kTileColumns];
      for (int64_t j = 0; j < kTileColumns; ++j) right[j] = &b(0, std::min(column + j, c.columns - 1));
      const int64_t step = b.down;
      for (int64_t row = begin; row < end; row += kTileRows) {
        const Real* left = row < first_packed ? &a(row, 0) : panels + row * depth;
        const int64_t pitch = row < first_packed ? a.across : kTileRows;
        Vector sums[kTileColumns][kVectors] = {};
        for (int64_t k = 0; k < depth; ++k, left += pitch) {
#pragma GCC unroll 6
          for (int64_t j = 0; j < kTileColumns; ++j) {
#pragma GCC unroll 4
            for (int v = 0; v < kVectors; ++v) {
              sums[j][v] += reinterpret_cast<const Vector*>(left)[v] * right[j][k * step];
            }
          }
        }
#pragma GCC unroll 6
        for (int64_t j = 0; j < kTileColumns; ++j) {
          if (column + j >= c.columns) continue;
#pragma GCC unroll 4
          for (int64_t v = 0; v < kVectors; ++v) {
            Real* const target = &c(row + v * kLanes, column + j);
            const int64_t count = end - row - v * kLanes;
            if (kVectors > 2 || count >= kLanes) {
              *reinterpret_cast<Vector*>(target) += factor * sums[j][v];
            } else {
              const Vector rest = sums[j][v];
              for (int64_t i = 0; i < count; ++i) target[i] += factor * rest[i];
            }
          }
        }
      }
    }
  }

  template <int kBytes>
  [[gnu::always_inline]] static void run(const MatrixOf<Real>* result, Real factor, const MatrixOf<Real>* a,
                                         const MatrixOf<Real>* b, Real* panels) {
    const MatrixOf<Real> c = *result;
    int64_t done = 0;
    // With twice the registers, taller tiles load less for each multiply.
    if constexpr (kBytes == 64) {
      done = c.rows - c.rows % (int64_t{4} * kBytes / int64_t{sizeof(Real)});
      take<kBytes, 4, 4>(c, factor, *a, *b, panels, 0, done);
    }
    take<kBytes, 2, 6>(c, factor, *a, *b, panels, done, c.rows);
  }
};

template <class Real>
void add_product_alone(const MatrixOf<Real>& c, double factor, const MatrixOf<Real>& a, const MatrixOf<Real>& b) {
  struct alignas(64) Panels {
    Real data[kBlockRows * kBlockDepth];
  };
  thread_local const auto memory = std::make_unique<Panels>();
  Real* const panels = memory->data;
  for (int64_t k = 0; k < a.columns; k += kBlockDepth) {
    const int64_t depth = std::min(kBlockDepth, a.columns - k);
    const MatrixOf<Real> right = b.row_range(k, k + depth);
    for (int64_t row = 0; row < c.rows; row += kBlockRows) {
      const MatrixOf<Real> part = c.row_range(row, std::min(row + kBlockRows, c.rows));
      const MatrixOf<Real> left = a.block(row, k, part.rows, depth);
      with_vectors<AddBlockProduct<Real>>(&part, static_cast<Real>(factor), &left, &right, panels);
    }
  }
}

thread_local Workers product_workers;

template <class Real>
void substitute_directly(const MatrixOf<Real>& a, bool is_upper, bool has_unit_diagonal, const MatrixOf<Real>& b) {
  for (int64_t step = 0; step < a.rows; ++step) {
    const int64_t k = is_upper ? a.rows - 1 - step : step;
    for (int64_t j = 0; !has_unit_diagonal && j < b.columns; ++j) b(k, j) /= a(k, k);
    for (int64_t i = is_upper ? 0 : k + 1; i < (is_upper ? k : a.rows); ++i) {
      const Real factor = a(i, k);
      if (b.across == 1) {
        add_scaled(b.columns, -factor, &b(k, 0), &b(i, 0));
      } else {
        for (int64_t j = 0; j < b.columns; ++j) b(i, j) -= factor * b(k, j);
      }
    }
  }
}

constexpr int64_t kSmallTriangle = 8;

// For a triangle of that size, and each column in registers. Turning an upper one round makes it a lower one.
template <class Real>
struct SubstituteInColumns {
  template <int kBytes>
  [[gnu::always_inline]] static void run(const MatrixOf<Real>* a, bool is_upper, bool has_unit_diagonal,
                                         const MatrixOf<Real>* b) {
    const int64_t first = is_upper ? kSmallTriangle - 1 : 0;
    const int64_t step = is_upper ? -1 : 1;
    Real lower[kSmallTriangle][kSmallTriangle];
    for (int64_t i = 0; i < kSmallTriangle; ++i) {
      for (int64_t k = 0; k <= i; ++k) lower[i][k] = (*a)(first + step * i, first + step * k);
    }
    for (int64_t j = 0; j < b->columns; ++j) {
      Real* const column = &(*b)(first, j);
      Real x[kSmallTriangle];
#pragma GCC unroll 8
      for (int64_t i = 0; i < kSmallTriangle; ++i) {
        x[i] = column[step * i];
#pragma GCC unroll 8
        for (int64_t k = 0; k < i; ++k) x[i] -= lower[i][k] * x[k];
        if (!has_unit_diagonal) x[i] /= lower[i][i];
      }
#pragma GCC unroll 8
      for (int64_t i = 0; i < kSmallTriangle; ++i) column[step * i] = x[i];
    }
  }
};

// By halves, so that most of the work is products.
template <class Real>
void substitute_alone(const MatrixOf<Real>& a, bool is_upper, bool has_unit_diagonal, const MatrixOf<Real>& b) {
  constexpr int64_t kColumnsInCache = 8;
  if (a.rows == kSmallTriangle && b.down == 1) {
    with_vectors<SubstituteInColumns<Real>>(&a, is_upper, has_unit_diagonal, &b);
    return;
  }
  if (a.rows <= kSmallTriangle) {
    const int64_t width = b.across == 1 ? b.columns : kColumnsInCache;
    for (int64_t j = 0; j < b.columns; j += width) {
      substitute_directly(a, is_upper, has_unit_diagonal, b.column_range(j, std::min(j + width, b.columns)));
    }
    return;
  }
  const int64_t half = round_up(a.rows / 2, kSmallTriangle);
  const int64_t first = is_upper ? half : 0;
  const int64_t second = is_upper ? 0 : half;
  const MatrixOf<Real> known = b.row_range(first, is_upper ? a.rows : half);
  const MatrixOf<Real> open = b.row_range(second, is_upper ? half : a.rows);
  substitute_alone(a.block(first, first, known.rows, known.rows), is_upper, has_unit_diagonal, known);
  add_product(open, -1, a.block(second, first, open.rows, known.rows), known);
  substitute_alone(a.block(second, second, open.rows, open.rows), is_upper, has_unit_diagonal, open);
}

// Less is not worth a call through std::function.
constexpr int64_t kFewMultiplies = 1 << 16;
constexpr double kCyclesPerMultiply = 1.0 / 6;

}  // namespace

ProductWorkers::ProductWorkers(const Workers& workers) { product_workers = workers; }

ProductWorkers::~ProductWorkers() { product_workers = {}; }

void share_columns(int64_t columns, double cycles, const std::function<void(int64_t, int64_t)>& work) {
  const Workers workers = std::exchange(product_workers, {});
  const int64_t width = round_up(ceil_div(columns, workers.threads), kWholeTiles);
  workers.for_ranges(ceil_div(columns, width), cycles * static_cast<double>(width),
                     [&](int64_t begin, int64_t end) { work(begin * width, std::min(end * width, columns)); });
  product_workers = workers;
}

template <class Real>
void add_scaled(int64_t count, double factor, const Real* x, Real* y) {
  with_vectors<AddScaled<Real>>(count, static_cast<Real>(factor), x, y);
}

template <class Real>
void multiply_vectors(const MatrixOf<Real>& a, const Real* factors, Real* sums, const Real* x, Real* dots) {
  if (sums && dots) return with_vectors<MultiplyVectors<Real, true, true>>(&a, factors, sums, x, dots);
  if (dots) return with_vectors<MultiplyVectors<Real, false, true>>(&a, factors, sums, x, dots);
  with_vectors<MultiplyVectors<Real, true, false>>(&a, factors, sums, x, dots);
}

template <class Real>
void add_product(const MatrixOf<Real>& c, double factor, const MatrixOf<Real>& a, const MatrixOf<Real>& b) {
  if (c.down != 1) {
    add_product(c.transposed(), factor, b.transposed(), a.transposed());
  } else if (c.rows * c.columns * a.columns < kFewMultiplies) {
    add_product_alone(c, factor, a, b);
  } else if (c.rows > 2 * c.columns) {
    share_columns(c.rows, kCyclesPerMultiply * static_cast<double>(c.columns * a.columns),
                  [&](int64_t begin, int64_t end) {
                    add_product_alone(c.row_range(begin, end), factor, a.row_range(begin, end), b);
                  });
  } else {
    share_columns(c.columns, kCyclesPerMultiply * static_cast<double>(c.rows * a.columns),
                  [&](int64_t begin, int64_t end) {
                    add_product_alone(c.column_range(begin, end), factor, a, b.column_range(begin, end));
                  });
  }
}

template <class Real>
void scale(const MatrixOf<Real>& x, double factor) {
  for (int64_t j = 0; factor != 1 && j < x.columns; ++j) {
    if (factor == 0 && x.down == 1) {
      std::fill_n(&x(0, j), x.rows, 0);
      continue;
    }
    for (int64_t i = 0; i < x.rows; ++i) x(i, j) = factor == 0 ? 0 : static_cast<Real>(factor) * x(i, j);
  }
}

template <class Real>
void substitute(const MatrixOf<Real>& a, bool is_upper, bool has_unit_diagonal, const MatrixOf<Real>& b) {
  if (a.rows * a.rows * b.columns < kFewMultiplies) {
    substitute_alone(a, is_upper, has_unit_diagonal, b);
    return;
  }
  share_columns(b.columns, kCyclesPerMultiply * static_cast<double>(a.rows * a.rows), [&](int64_t begin, int64_t end) {
    substitute_alone(a, is_upper, has_unit_diagonal, b.column_range(begin, end));
  });
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type
#define RL_INSTANTIATE(Real)                                                                              \
  template void add_scaled(int64_t, double, const Real*, Real*);                                          \
  template void multiply_vectors(const MatrixOf<Real>&, const Real*, Real*, const Real*, Real*);          \
  template void add_product(const MatrixOf<Real>&, double, const MatrixOf<Real>&, const MatrixOf<Real>&); \
  template void scale(const MatrixOf<Real>&, double);                                                     \
  template void substitute(const MatrixOf<Real>&, bool, bool, const MatrixOf<Real>&);
// NOLINTEND(bugprone-macro-parentheses)
RL_INSTANTIATE(float)
RL_INSTANTIATE(double)

}  // namespace rl
