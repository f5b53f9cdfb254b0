// What the reference LAPACK calls. Its own BLAS is plain loops, so the routines that matter for speed are defined here,
// and the linker takes only the others from that. These two groups use Fortran's conventions, and are hidden so that
// they never stand in for another library's.
#include <cstring>
#include <vector>

#include "library/matrix.h"

namespace rl {
namespace {

using Int = const int32_t&;
using Real = const double&;
using Letter = const char&;

bool is(char letter, char capital) { return (letter & ~' ') == capital; }

// Of so many rows and columns, once it has been transposed as the letter says.
Matrix operand(char transposes, const double* data, int64_t rows, int64_t columns, int64_t step) {
  return is(transposes, 'N') ? Matrix::by_columns(data, rows, columns, step)
                             : Matrix::by_columns(data, columns, rows, step).transposed();
}

// A vector whose elements adjoin: the given one, or a copy that is written back.
class Adjoining {
 public:
  Adjoining(const double* data, int64_t count, int64_t step, bool is_result = false)
      : given_{const_cast<double*>(data) + (step < 0 ? (1 - count) * step : 0), count, 1, step, 0},
        copy_(step == 1 ? 0 : count),
        is_result_(is_result) {
    for (int64_t i = 0; i < std::ssize(copy_); ++i) copy_[i] = given_(i, 0);
  }
  Adjoining(const Adjoining&) = delete;
  Adjoining& operator=(const Adjoining&) = delete;
  ~Adjoining() {
    for (int64_t i = 0; is_result_ && i < std::ssize(copy_); ++i) given_(i, 0) = copy_[i];
  }

  double* data() { return copy_.empty() ? given_.data : copy_.data(); }
  double& operator[](int64_t index) { return data()[index]; }
  Matrix as_column() { return Matrix::by_columns(data(), given_.rows, 1, 0); }

 private:
  Matrix given_;
  std::vector<double> copy_;
  bool is_result_;
};

// The triangle and the other operand of dtrsm or dtrmm, turned so that the triangle stands on the left.
struct Triangular {
  Triangular(char side, char triangle, char transposes, int64_t m, int64_t n, const double* a_data, int64_t a_step,
             double* b_data, int64_t b_step)
      : a(operand(transposes, a_data, is(side, 'L') ? m : n, is(side, 'L') ? m : n, a_step)),
        b(Matrix::by_columns(b_data, m, n, b_step)),
        is_upper((is(triangle, 'U') == is(transposes, 'N')) == is(side, 'L')) {
    if (is(side, 'L')) return;
    a = a.transposed();
    b = b.transposed();
  }

  Matrix a;
  Matrix b;
  bool is_upper;
};

// c = keep * c + factor * a * b', on one triangle of c.
void update_triangle(char triangle, const Matrix& c, double keep, double factor, const Matrix& a, const Matrix& b) {
  constexpr int64_t kSmall = 24;
  const bool is_upper = is(triangle, 'U');
  const int64_t size = c.rows;
  if (size <= kSmall) {
    double square[kSmall * kSmall] = {};
    const Matrix whole = Matrix::by_columns(square, size, size, size);
    add_product(whole, factor, a, b.transposed());
    for (int64_t j = 0; j < size; ++j) {
      for (int64_t i = is_upper ? 0 : j; i < (is_upper ? j + 1 : size); ++i) {
        c(i, j) = (keep == 0 ? 0 : keep * c(i, j)) + whole(i, j);
      }
    }
    return;
  }
  const int64_t half = round_up(size / 2, kSmall);
  for (const auto& [begin, end] : {std::pair(int64_t{0}, half), std::pair(half, size)}) {
    update_triangle(triangle, c.block(begin, begin, end - begin, end - begin), keep, factor, a.row_range(begin, end),
                    b.row_range(begin, end));
  }
  const Matrix corner = is_upper ? c.block(0, half, half, size - half) : c.block(half, 0, size - half, half);
  scale(corner, keep);
  add_product(corner, factor, is_upper ? a.row_range(0, half) : a.row_range(half, size),
              (is_upper ? b.row_range(half, size) : b.row_range(0, half)).transposed());
}

}  // namespace

#pragma GCC visibility push(hidden)
// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier, misc-use-internal-linkage)
extern "C" {

void dgemm_(Letter a_transposes, Letter b_transposes, Int m, Int n, Int k, Real factor, const double* a, Int a_step,
            const double* b, Int b_step, Real keep, double* c, Int c_step) {
  const Matrix result = Matrix::by_columns(c, m, n, c_step);
  scale(result, keep);
  add_product(result, factor, operand(a_transposes, a, m, k, a_step), operand(b_transposes, b, k, n, b_step));
}

void dtrsm_(Letter side, Letter triangle, Letter transposes, Letter diagonal, Int m, Int n, Real factor,
            const double* a, Int a_step, double* b, Int b_step) {
  const Triangular system(side, triangle, transposes, m, n, a, a_step, b, b_step);
  scale(system.b, factor);
  substitute(system.a, system.is_upper, is(diagonal, 'U'), system.b);
}

// LAPACK's triangles are narrow blocks, so they are multiplied as whole squares.
void dtrmm_(Letter side, Letter triangle, Letter transposes, Letter diagonal, Int m, Int n, Real factor,
            const double* a, Int a_step, double* b, Int b_step) {
  const Triangular given(side, triangle, transposes, m, n, a, a_step, b, b_step);
  const int64_t size = given.a.rows;
  std::vector<double> memory(size * size + int64_t{m} * n);
  const Matrix square = Matrix::by_columns(memory.data(), size, size, size);
  for (int64_t j = 0; j < size; ++j) {
    for (int64_t i = given.is_upper ? 0 : j; i < (given.is_upper ? j + 1 : size); ++i) square(i, j) = given.a(i, j);
    if (is(diagonal, 'U')) square(j, j) = 1;
  }
  const Matrix result = Matrix::by_columns(memory.data() + size * size, m, n, m);
  add_product(is(side, 'L') ? result : result.transposed(), factor, square, given.b);
  for (int64_t j = 0; j < n; ++j) std::copy_n(result.data + j * m, m, b + j * b_step);
}

void dsyrk_(Letter triangle, Letter transposes, Int n, Int k, Real factor, const double* a, Int a_step, Real keep,
            double* c, Int c_step) {
  const Matrix rows = operand(transposes, a, n, k, a_step);
  update_triangle(triangle, Matrix::by_columns(c, n, n, c_step), keep, factor, rows, rows);
}

void dsyr2k_(Letter triangle, Letter transposes, Int n, Int k, Real factor, const double* a, Int a_step,
             const double* b, Int b_step, Real keep, double* c, Int c_step) {
  const Matrix first = operand(transposes, a, n, k, a_step);
  const Matrix second = operand(transposes, b, n, k, b_step);
  update_triangle(triangle, Matrix::by_columns(c, n, n, c_step), keep, factor, first, second);
  update_triangle(triangle, Matrix::by_columns(c, n, n, c_step), 1, factor, second, first);
}

void dgemv_(Letter transposes, Int m, Int n, Real factor, const double* a, Int a_step, const double* x_data, Int x_step,
            Real keep, double* y_data, Int y_step) {
  if (m == 0 || n == 0) return;
  const bool is_plain = is(transposes, 'N');
  Adjoining x(x_data, is_plain ? n : m, x_step);
  Adjoining y(y_data, is_plain ? m : n, y_step, true);
  scale(y.as_column(), keep);
  for (int64_t j = 0; j < n; ++j, a += a_step) {
    if (is_plain) {
      add_scaled(m, factor * x[j], a, y.data());
    } else {
      y[j] += factor * dot(m, a, x.data());
    }
  }
}

void dger_(Int m, Int n, Real factor, const double* x_data, Int x_step, const double* y_data, Int y_step, double* a,
           Int a_step) {
  Adjoining x(x_data, m, x_step);
  Adjoining y(y_data, n, y_step);
  for (int64_t j = 0; j < n; ++j) add_scaled(m, factor * y[j], x.data(), a + j * a_step);
}

void dsymv_(Letter triangle, Int n, Real factor, const double* a, Int a_step, const double* x_data, Int x_step,
            Real keep, double* y_data, Int y_step) {
  Adjoining x(x_data, n, x_step);
  Adjoining y(y_data, n, y_step, true);
  scale(y.as_column(), keep);
  for (int64_t j = 0; j < n; ++j, a += a_step) {
    const int64_t first = is(triangle, 'U') ? 0 : j + 1;
    const int64_t count = is(triangle, 'U') ? j : n - first;
    add_scaled(count, factor * x[j], a + first, y.data() + first);
    y[j] += factor * (a[j] * x[j] + dot(count, a + first, x.data() + first));
  }
}

// With these two, LAPACK needs no Fortran run-time library. It reports a bad argument in its result too.
void xerbla_() {}

void _gfortran_concat_string(size_t length, char* joined, size_t first_length, const char* first, size_t second_length,
                             const char* second) {
  for (size_t i = 0; i < length; ++i) {
    joined[i] = i < first_length ? first[i] : i - first_length < second_length ? second[i - first_length] : ' ';
  }
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier, misc-use-internal-linkage)
#pragma GCC visibility pop

}  // namespace rl
