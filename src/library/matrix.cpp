#include "library/matrix.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "library/vectors.h"

namespace rl {
namespace {

struct AddScaled {
  template <int kBytes, int kLanes = kBytes / sizeof(double)>
  [[gnu::always_inline]] static void run(int64_t count, double factor, const double* x, double* y) {
    using Vector = VectorOf<double, kBytes>::Type;
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
      *reinterpret_cast<Vector*>(y + i) += factor * *reinterpret_cast<const Vector*>(x + i);
    }
    for (; i < count; ++i) y[i] += factor * x[i];
  }
};

struct Dot {
  template <int kBytes, int kLanes = kBytes / sizeof(double)>
  [[gnu::always_inline]] static double run(int64_t count, const double* x, const double* y) {
    using Vector = VectorOf<double, kBytes>::Type;
    constexpr int64_t kChains = 4;
    Vector sums[kChains] = {};
    int64_t i = 0;
    for (; i + kChains * kLanes <= count; i += kChains * kLanes) {
#pragma GCC unroll 4
      for (int64_t chain = 0; chain < kChains; ++chain) {
        sums[chain] += reinterpret_cast<const Vector*>(x + i)[chain] * reinterpret_cast<const Vector*>(y + i)[chain];
      }
    }
    for (; i + kLanes <= count; i += kLanes) {
      sums[0] += *reinterpret_cast<const Vector*>(x + i) * *reinterpret_cast<const Vector*>(y + i);
    }
    const Vector all = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    double total = 0;
    for (int lane = 0; lane < kLanes; ++lane) total += all[lane];
    for (; i < count; ++i) total += x[i] * y[i];
    return total;
  }
};

// A block of the left operand stays in the second-level cache, and a strip of the right one in the first.
constexpr int64_t kBlockRows = 128;
constexpr int64_t kBlockDepth = 256;
constexpr int64_t kTileColumns = 6;

// c += factor * a * b, for one block of `a`. The result lies column by column.
struct AddBlockProduct {
  // Copies `count` rows from `first` on, so that they adjoin. Rows beyond the last repeat it.
  template <int64_t kCount>
  [[gnu::always_inline]] static void pack(const Matrix& x, int64_t first, double* packed) {
    const bool is_plain = x.down == 1 && first + kCount <= x.rows;
    for (int64_t k = 0; is_plain && k < x.columns; ++k) {
      std::memcpy(packed + k * kCount, &x(first, k), kCount * sizeof(double));
    }
    for (int64_t i = 0; !is_plain && i < kCount; ++i) {
      const double* row = &x(std::min(first + i, x.rows - 1), 0);
      for (int64_t k = 0; k < x.columns; ++k) packed[k * kCount + i] = row[k * x.across];
    }
  }

  template <int kBytes, int kLanes = kBytes / sizeof(double)>
  [[gnu::always_inline]] static void run(const Matrix* result, double factor, const Matrix* a, const Matrix* b,
                                         double* panels) {
    using Vector = VectorOf<double, kBytes>::Type;
    constexpr int64_t kTileRows = int64_t{2} * kLanes;
    const Matrix c = *result;
    const int64_t depth = a->columns;
    for (int64_t row = 0; row < c.rows; row += kTileRows) pack<kTileRows>(*a, row, panels + row * depth);
    for (int64_t column = 0; column < c.columns; column += kTileColumns) {
      const double* right[kTileColumns];
      for (int64_t j = 0; j < kTileColumns; ++j) right[j] = &(*b)(0, std::min(column + j, c.columns - 1));
      const int64_t step = b->down;
      for (int64_t row = 0; row < c.rows; row += kTileRows) {
        const auto* left = reinterpret_cast<const Vector*>(panels + row * depth);
        Vector sums[kTileColumns][2] = {};
        for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 6
          for (int64_t j = 0; j < kTileColumns; ++j) {
            sums[j][0] += left[2 * k] * right[j][k * step];
            sums[j][1] += left[2 * k + 1] * right[j][k * step];
          }
        }
#pragma GCC unroll 6
        for (int64_t j = 0; j < kTileColumns; ++j) {
          if (column + j >= c.columns) continue;
          double* const target = &c(row, column + j);
          if (row + kTileRows <= c.rows) {
            reinterpret_cast<Vector*>(target)[0] += factor * sums[j][0];
            reinterpret_cast<Vector*>(target)[1] += factor * sums[j][1];
          } else {
            const Vector rest[2] = {sums[j][0], sums[j][1]};
            for (int64_t i = 0; i < c.rows - row; ++i) target[i] += factor * rest[i / kLanes][i % kLanes];
          }
        }
      }
    }
  }
};

void add_product_alone(const Matrix& c, double factor, const Matrix& a, const Matrix& b) {
  struct alignas(64) Panels {
    double data[kBlockRows * kBlockDepth];
  };
  thread_local const auto memory = std::make_unique<Panels>();
  double* const panels = memory->data;
  for (int64_t k = 0; k < a.columns; k += kBlockDepth) {
    const int64_t depth = std::min(kBlockDepth, a.columns - k);
    const Matrix right = b.row_range(k, k + depth);
    for (int64_t row = 0; row < c.rows; row += kBlockRows) {
      const Matrix part = c.row_range(row, std::min(row + kBlockRows, c.rows));
      const Matrix left = a.block(row, k, part.rows, depth);
      with_vectors<AddBlockProduct>(&part, factor, &left, &right, panels);
    }
  }
}

thread_local Workers product_workers;

// Calls `work` with one part of the columns for each thread. What it does then stays on that thread.
void share_columns(int64_t columns, double cycles, const std::function<void(int64_t, int64_t)>& work) {
  const Workers workers = std::exchange(product_workers, {});
  const int64_t width = round_up(ceil_div(columns, workers.threads), kTileColumns);
  workers.for_ranges(ceil_div(columns, width), cycles * static_cast<double>(width),
                     [&](int64_t begin, int64_t end) { work(begin * width, std::min(end * width, columns)); });
  product_workers = workers;
}

void substitute_directly(const Matrix& a, bool is_upper, bool has_unit_diagonal, const Matrix& b) {
  for (int64_t step = 0; step < a.rows; ++step) {
    const int64_t k = is_upper ? a.rows - 1 - step : step;
    for (int64_t j = 0; !has_unit_diagonal && j < b.columns; ++j) b(k, j) /= a(k, k);
    for (int64_t i = is_upper ? 0 : k + 1; i < (is_upper ? k : a.rows); ++i) {
      const double factor = a(i, k);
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
struct SubstituteInColumns {
  template <int kBytes>
  [[gnu::always_inline]] static void run(const Matrix* a, bool is_upper, bool has_unit_diagonal, const Matrix* b) {
    const int64_t first = is_upper ? kSmallTriangle - 1 : 0;
    const int64_t step = is_upper ? -1 : 1;
    double lower[kSmallTriangle][kSmallTriangle];
    for (int64_t i = 0; i < kSmallTriangle; ++i) {
      for (int64_t k = 0; k <= i; ++k) lower[i][k] = (*a)(first + step * i, first + step * k);
    }
    for (int64_t j = 0; j < b->columns; ++j) {
      double* const column = &(*b)(first, j);
      double x[kSmallTriangle];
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
void substitute_alone(const Matrix& a, bool is_upper, bool has_unit_diagonal, const Matrix& b) {
  constexpr int64_t kColumnsInCache = 8;
  if (a.rows == kSmallTriangle && b.down == 1) {
    with_vectors<SubstituteInColumns>(&a, is_upper, has_unit_diagonal, &b);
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
  const Matrix known = b.row_range(first, is_upper ? a.rows : half);
  const Matrix open = b.row_range(second, is_upper ? half : a.rows);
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

void add_scaled(int64_t count, double factor, const double* x, double* y) {
  with_vectors<AddScaled>(count, factor, x, y);
}

double dot(int64_t count, const double* x, const double* y) { return with_vectors<Dot>(count, x, y); }

void add_product(const Matrix& c, double factor, const Matrix& a, const Matrix& b) {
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

void scale(const Matrix& x, double factor) {
  for (int64_t j = 0; factor != 1 && j < x.columns; ++j) {
    for (int64_t i = 0; i < x.rows; ++i) x(i, j) = factor == 0 ? 0 : factor * x(i, j);
  }
}

void substitute(const Matrix& a, bool is_upper, bool has_unit_diagonal, const Matrix& b) {
  if (a.rows * a.rows * b.columns < kFewMultiplies) {
    substitute_alone(a, is_upper, has_unit_diagonal, b);
    return;
  }
  share_columns(b.columns, kCyclesPerMultiply * static_cast<double>(a.rows * a.rows), [&](int64_t begin, int64_t end) {
    substitute_alone(a, is_upper, has_unit_diagonal, b.column_range(begin, end));
  });
}

}  // namespace rl
