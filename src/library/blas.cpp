// What the reference LAPACK calls. Its own BLAS is plain loops, so the routines that matter for speed are defined here,
// and the linker takes only the others from that. They use Fortran's conventions, and are hidden so that
// they never stand in for another library's.
#include <cstring>
#include <vector>

#include "library/matrix.h"

namespace rl {
namespace {

using Int = const int32_t&;
using Letter = const char&;

bool is(char letter, char capital) { return (letter & ~' ') == capital; }

// Of so many rows and columns, once it has been transposed as the letter says.
template <class Real>
MatrixOf<Real> operand(char transposes, const Real* data, int64_t rows, int64_t columns, int64_t step) {
  return is(transposes, 'N') ? MatrixOf<Real>::by_columns(data, rows, columns, step)
                             : MatrixOf<Real>::by_columns(data, columns, rows, step).transposed();
}

// A vector whose elements adjoin: the given one, or a copy that is written back.
template <class Real>
class Adjoining {
 public:
  Adjoining(const Real* data, int64_t count, int64_t step, bool is_result = false)
      : given_{const_cast<Real*>(data) + (step < 0 ? (1 - count) * step : 0), count, 1, step, 0},
        copy_(step == 1 ? 0 : count),
        is_result_(is_result) {
    for (int64_t i = 0; i < std::ssize(copy_); ++i) copy_[i] = given_(i, 0);
  }
  Adjoining(const Adjoining&) = delete;
  Adjoining& operator=(const Adjoining&) = delete;
  ~Adjoining() {
    for (int64_t i = 0; is_result_ && i < std::ssize(copy_); ++i) given_(i, 0) = copy_[i];
  }

  Real* data() { return copy_.empty() ? given_.data : copy_.data(); }
  Real& operator[](int64_t index) { return data()[index]; }
  MatrixOf<Real> as_column() { return MatrixOf<Real>::by_columns(data(), given_.rows, 1, 0); }

 private:
  MatrixOf<Real> given_;
  std::vector<Real> copy_;
  bool is_result_;
};

// The triangle and the other operand of dtrsm or dtrmm, turned so that the triangle stands on the left.
template <class Real>
struct Triangular {
  Triangular(char side, char triangle, char transposes, int64_t m, int64_t n, const Real* a_data, int64_t a_step,
             Real* b_data, int64_t b_step)
      : a(operand(transposes, a_data, is(side, 'L') ? m : n, is(side, 'L') ? m : n, a_step)),
        b(MatrixOf<Real>::by_columns(b_data, m, n, b_step)),
        is_upper((is(triangle, 'U') == is(transposes, 'N')) == is(side, 'L')) {
    if (is(side, 'L')) return;
    a = a.transposed();
    b = b.transposed();
  }

  MatrixOf<Real> a;
  MatrixOf<Real> b;
  bool is_upper;
};

// c = keep * c + factor * a * b', on one triangle of c.
template <class Real>
void update_triangle(char triangle, const MatrixOf<Real>& c, double keep, double factor, const MatrixOf<Real>& a,
                     const MatrixOf<Real>& b) {
  constexpr int64_t kSmall = 24;
  const bool is_upper = is(triangle, 'U');
  const int64_t size = c.rows;
  if (size <= kSmall) {
    Real square[kSmall * kSmall] = {};
    const MatrixOf<Real> whole = MatrixOf<Real>::by_columns(square, size, size, size);
    add_product(whole, factor, a, b.transposed());
    for (int64_t j = 0; j < size; ++j) {
      for (int64_t i = is_upper ? 0 : j; i < (is_upper ? j + 1 : size); ++i) {
        c(i, j) = (keep == 0 ? 0 : static_cast<Real>(keep) * c(i, j)) + whole(i, j);
      }
    }
    return;
  }
  const int64_t half = round_up(size / 2, kSmall);
  for (const auto& [begin, end] : {std::pair(int64_t{0}, half), std::pair(half, size)}) {
    update_triangle(triangle, c.block(begin, begin, end - begin, end - begin), keep, factor, a.row_range(begin, end),
                    b.row_range(begin, end));
  }
  const MatrixOf<Real> corner = is_upper ? c.block(0, half, half, size - half) : c.block(half, 0, size - half, half);
  scale(corner, keep);
  add_product(corner, factor, is_upper ? a.row_range(0, half) : a.row_range(half, size),
              (is_upper ? b.row_range(half, size) : b.row_range(0, half)).transposed());
}

template <class Real>
void gemm(Letter a_transposes, Letter b_transposes, Int m, Int n, Int k, Real factor, const Real* a, Int a_step,
          const Real* b, Int b_step, Real keep, Real* c, Int c_step) {
  const MatrixOf<Real> result = MatrixOf<Real>::by_columns(c, m, n, c_step);
  scale(result, keep);
  add_product(result, factor, operand(a_transposes, a, m, k, a_step), operand(b_transposes, b, k, n, b_step));
}

template <class Real>
void trsm(Letter side, Letter triangle, Letter transposes, Letter diagonal, Int m, Int n, Real factor, const Real* a,
          Int a_step, Real* b, Int b_step) {
  const Triangular<Real> system(side, triangle, transposes, m, n, a, a_step, b, b_step);
  scale(system.b, factor);
  substitute(system.a, system.is_upper, is(diagonal, 'U'), system.b);
}

// LAPACK's triangles are narrow blocks, so they are multiplied as whole squares.
template <class Real>
void trmm(Letter side, Letter triangle, Letter transposes, Letter diagonal, Int m, Int n, Real factor, const Real* a,
          Int a_step, Real* b, Int b_step) {
  const Triangular<Real> given(side, triangle, transposes, m, n, a, a_step, b, b_step);
  const int64_t size = given.a.rows;
  std::vector<Real> memory(size * size + int64_t{m} * n);
  const MatrixOf<Real> square = MatrixOf<Real>::by_columns(memory.data(), size, size, size);
  for (int64_t j = 0; j < size; ++j) {
    for (int64_t i = given.is_upper ? 0 : j; i < (given.is_upper ? j + 1 : size); ++i) square(i, j) = given.a(i, j);
    if (is(diagonal, 'U')) square(j, j) = 1;
  }
  const MatrixOf<Real> result = MatrixOf<Real>::by_columns(memory.data() + size * size, m, n, m);
  add_product(is(side, 'L') ? result : result.transposed(), factor, square, given.b);
  for (int64_t j = 0; j < n; ++j) std::copy_n(result.data + j * m, m, b + j * b_step);
}

template <class Real>
void syrk(Letter triangle, Letter transposes, Int n, Int k, Real factor, const Real* a, Int a_step, Real keep, Real* c,
          Int c_step) {
  const MatrixOf<Real> rows = operand(transposes, a, n, k, a_step);
  update_triangle(triangle, MatrixOf<Real>::by_columns(c, n, n, c_step), keep, factor, rows, rows);
}

template <class Real>
void syr2k(Letter triangle, Letter transposes, Int n, Int k, Real factor, const Real* a, Int a_step, const Real* b,
           Int b_step, Real keep, Real* c, Int c_step) {
  const MatrixOf<Real> first = operand(transposes, a, n, k, a_step);
  const MatrixOf<Real> second = operand(transposes, b, n, k, b_step);
  update_triangle(triangle, MatrixOf<Real>::by_columns(c, n, n, c_step), keep, factor, first, second);
  update_triangle(triangle, MatrixOf<Real>::by_columns(c, n, n, c_step), 1, factor, second, first);
}

template <class Real>
void gemv(Letter transposes, Int m, Int n, Real factor, const Real* a, Int a_step, const Real* x_data, Int x_step,
          Real keep, Real* y_data, Int y_step) {
  if (m == 0 || n == 0) return;
  const bool is_plain = is(transposes, 'N');
  Adjoining<Real> x(x_data, is_plain ? n : m, x_step);
  Adjoining<Real> y(y_data, is_plain ? m : n, y_step, true);
  scale(y.as_column(), keep);
  std::vector<Real> scaled(x.data(), x.data() + (is_plain ? n : m));
  for (Real& element : scaled) element *= factor;
  Real* const none = nullptr;
  const MatrixOf<Real> matrix = MatrixOf<Real>::by_columns(a, m, n, a_step);
  is_plain ? multiply_vectors(matrix, scaled.data(), y.data(), none, none)
           : multiply_vectors(matrix, none, none, scaled.data(), y.data());
}

template <class Real>
void ger(Int m, Int n, Real factor, const Real* x_data, Int x_step, const Real* y_data, Int y_step, Real* a,
         Int a_step) {
  Adjoining<Real> x(x_data, m, x_step);
  Adjoining<Real> y(y_data, n, y_step);
  for (int64_t j = 0; j < n; ++j) add_scaled(m, factor * y[j], x.data(), a + j * a_step);
}

template <class Real>
void symv(Letter triangle, Int n, Real factor, const Real* a, Int a_step, const Real* x_data, Int x_step, Real keep,
          Real* y_data, Int y_step) {
  Adjoining<Real> x(x_data, n, x_step);
  Adjoining<Real> y(y_data, n, y_step, true);
  scale(y.as_column(), keep);
  std::vector<Real> scaled(x.data(), x.data() + n);
  for (Real& element : scaled) element *= factor;
  constexpr int64_t kStrip = 4;
  const bool is_upper = is(triangle, 'U');
  const MatrixOf<Real> matrix = MatrixOf<Real>::by_columns(a, n, n, a_step);
  // Each strip of columns has a square on the diagonal, and a part beside it that stands for its transpose too.
  for (int64_t first = 0; first < n; first += kStrip) {
    const int64_t end = std::min<int64_t>(first + kStrip, n);
    const int64_t top = is_upper ? 0 : end;
    multiply_vectors(matrix.block(top, first, is_upper ? first : n - end, end - first), scaled.data() + first,
                     y.data() + top, scaled.data() + top, y.data() + first);
    for (int64_t i = first; i < end; ++i) {
      for (int64_t j = first; j < end; ++j) y[i] += ((i < j) == is_upper ? matrix(i, j) : matrix(j, i)) * scaled[j];
    }
  }
}

}  // namespace

#pragma GCC visibility push(hidden)
// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier, misc-use-internal-linkage,
// bugprone-macro-parentheses)
extern "C" {

// The same routines for both precisions, under the names that LAPACK calls.
#define RL_BLAS(letter, Real)                                                                                          \
  void letter##gemm_(Letter a_transposes, Letter b_transposes, Int m, Int n, Int k, const Real& factor, const Real* a, \
                     Int a_step, const Real* b, Int b_step, const Real& keep, Real* c, Int c_step) {                   \
    gemm(a_transposes, b_transposes, m, n, k, factor, a, a_step, b, b_step, keep, c, c_step);                          \
  }                                                                                                                    \
  void letter##trsm_(Letter side, Letter triangle, Letter transposes, Letter diagonal, Int m, Int n,                   \
                     const Real& factor, const Real* a, Int a_step, Real* b, Int b_step) {                             \
    trsm(side, triangle, transposes, diagonal, m, n, factor, a, a_step, b, b_step);                                    \
  }                                                                                                                    \
  void letter##trmm_(Letter side, Letter triangle, Letter transposes, Letter diagonal, Int m, Int n,                   \
                     const Real& factor, const Real* a, Int a_step, Real* b, Int b_step) {                             \
    trmm(side, triangle, transposes, diagonal, m, n, factor, a, a_step, b, b_step);                                    \
  }                                                                                                                    \
  void letter##syrk_(Letter triangle, Letter transposes, Int n, Int k, const Real& factor, const Real* a, Int a_step,  \
                     const Real& keep, Real* c, Int c_step) {                                                          \
    syrk(triangle, transposes, n, k, factor, a, a_step, keep, c, c_step);                                              \
  }                                                                                                                    \
  void letter##syr2k_(Letter triangle, Letter transposes, Int n, Int k, const Real& factor, const Real* a, Int a_step, \
                      const Real* b, Int b_step, const Real& keep, Real* c, Int c_step) {                              \
    syr2k(triangle, transposes, n, k, factor, a, a_step, b, b_step, keep, c, c_step);                                  \
  }                                                                                                                    \
  void letter##gemv_(Letter transposes, Int m, Int n, const Real& factor, const Real* a, Int a_step,                   \
                     const Real* x_data, Int x_step, const Real& keep, Real* y_data, Int y_step) {                     \
    gemv(transposes, m, n, factor, a, a_step, x_data, x_step, keep, y_data, y_step);                                   \
  }                                                                                                                    \
  void letter##ger_(Int m, Int n, const Real& factor, const Real* x_data, Int x_step, const Real* y_data, Int y_step,  \
                    Real* a, Int a_step) {                                                                             \
    ger(m, n, factor, x_data, x_step, y_data, y_step, a, a_step);                                                      \
  }                                                                                                                    \
  void letter##symv_(Letter triangle, Int n, const Real& factor, const Real* a, Int a_step, const Real* x_data,        \
                     Int x_step, const Real& keep, Real* y_data, Int y_step) {                                         \
    symv(triangle, n, factor, a, a_step, x_data, x_step, keep, y_data, y_step);                                        \
  }
RL_BLAS(s, float)
RL_BLAS(d, double)

// With these two, LAPACK needs no Fortran run-time library. It reports a bad argument in its result too.
void xerbla_() {}

void _gfortran_concat_string(size_t length, char* joined, size_t first_length, const char* first, size_t second_length,
                             const char* second) {
  for (size_t i = 0; i < length; ++i) {
    joined[i] = i < first_length ? first[i] : i - first_length < second_length ? second[i - first_length] : ' ';
  }
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier, misc-use-internal-linkage,
// bugprone-macro-parentheses)
#pragma GCC visibility pop

}  // namespace rl
