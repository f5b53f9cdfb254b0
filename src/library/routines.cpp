// Matrix decompositions. graph/attributes.h says what each takes, and how its results lie in one row.
#include "library/routines.h"

#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "library/elimination.h"
#include "library/lapack.h"
#include "library/matrix.h"
#include "library/rotations.h"

namespace rl {
namespace {

// The small library has LAPACK's iterative methods in float64 alone, which saves it a fifteenth of its size.
#ifdef RUSHLIGHT_SMALL
constexpr bool kIteratesInFloat32 = false;
#else
constexpr bool kIteratesInFloat32 = true;
#endif

bool finds_spectrum(const Routine& routine) {
  return routine.kind == Routine::Svd || routine.kind == Routine::Eigh || routine.kind == Routine::Eig;
}

// It keeps its working memory from one matrix to the next.
template <class Real>
class Decomposer {
 public:
  Decomposer(const Graph& graph, const Node& node, std::span<const std::byte* const> operands)
      : routine_(node.get<Routine>()), width_(node.shape[1]) {
    for (size_t i = 0; i < operands.size(); ++i) {
      operands_.push_back(
          {reinterpret_cast<const Real*>(operands[i]), graph[node.operands[i]].count() / node.shape[0]});
    }
    const bool solves = routine_.kind == Routine::LuSolve || routine_.kind == Routine::Substitute;
    const Dims shape = routine_.kind == Routine::Inverse ? Dims{1, routine_.option, routine_.option}
                                                         : graph[node.operands[solves ? 1 : 0]].shape;
    m_ = static_cast<int32_t>(shape[2]);
    n_ = static_cast<int32_t>(shape[1]);
    k_ = std::min(m_, n_);
    size_ = shape[1] * shape[2];
  }

  double cycles() const { return 100 + static_cast<double>(size_) * m_ * (routine_.kind > Routine::Cholesky ? 40 : 1); }

  void run(int64_t member, Real* results) {
    member_ = member;
    Real* const out = results + member * width_;
    if (routine_.kind == Routine::Cholesky) {
      cholesky(out);
    } else if (routine_.kind == Routine::Qr) {
      routine_.option < 0 ? reflect(copied(0, out).data, out + size_) : qr(out);
    } else if (routine_.kind > Routine::Qr) {
      iterate(out);
    } else {
      eliminate(out);
    }
  }

 private:
  using Matrix = MatrixOf<Real>;
  static constexpr bool kIsWide = std::same_as<Real, double>;

  // The routine for this precision.
  template <class Narrow, class Wide>
  static auto pick(Narrow* narrow, Wide* wide) {
    return std::get<kIsWide ? 1 : 0>(std::pair(narrow, wide));
  }

  struct Operand {
    const Real* data;
    int64_t count;  // for each member of the batch
  };

  const Real* given(size_t index) const { return operands_[index].data + member_ * operands_[index].count; }
  Matrix square(const Real* data) const { return Matrix::by_columns(data, m_, m_, m_); }

  Matrix copied(size_t index, Real* target) const {
    std::copy_n(given(index), size_, target);
    return Matrix::by_columns(target, m_, n_, m_);
  }

  // A copy of the first operand, with so much more room after it.
  Real* working_copy(int64_t more) {
    copy_.resize(size_ + more);
    return copied(0, copy_.data()).data;
  }

  // Makes a call that needs a workspace. It is asked for the size once, and `which` tells the calls apart.
  template <class Call>
  void with_workspace(size_t which, const Call& call) {
    std::vector<Real>& work = workspaces_[which];
    if (work.empty()) {
      Real size = 0;
      call(&size, -1);
      // A float may have been rounded down.
      work.resize(static_cast<size_t>(std::max(size * (1 + 1e-6), 1.0)));
    }
    call(work.data(), static_cast<int32_t>(work.size()));
  }

  void eliminate(Real* out) {
    switch (routine_.kind) {
      case Routine::Lu: out[width_ - 1] = static_cast<Real>(factorize_lu(copied(0, out), out + size_)); break;
      case Routine::LuSolve:
        solve_with_lu(square(given(0)), given(0) + int64_t{m_} * m_, routine_.option == 1, copied(1, out));
        break;
      case Routine::Inverse: invert_with_lu(square(given(0)), given(0) + size_, square(out)); break;
      case Routine::RowOrder:
        std::iota(out, out + width_, 0);
        exchange_rows(Matrix::by_columns(out, width_, 1, width_), given(0), 0, m_);
        break;
      default:
        substitute(square(given(0)), (routine_.option & Routine::kUpper) != 0,
                   (routine_.option & Routine::kUnitDiagonal) != 0, copied(1, out));
    }
  }

  void cholesky(Real* out) {
    const Matrix factor = copied(0, out);
    pick(spotrf_, dpotrf_)("L", m_, out, m_, status_, 1);
    for (int64_t j = 1; j < m_; ++j) std::fill_n(&factor(0, j), j, 0);
    out[size_] = static_cast<Real>(status_);
  }

  void reflect(Real* a, Real* factors) {
    with_workspace(
        0, [&](Real* work, int32_t size) { pick(sgeqrf_, dgeqrf_)(m_, n_, a, m_, factors, work, size, status_); });
  }

  void qr(Real* q) {
    const auto columns = static_cast<int32_t>(routine_.option);
    Real* const r = copied(0, q + int64_t{m_} * columns).data;
    copy_.resize(k_);
    reflect(r, copy_.data());
    if (columns > 0) {
      std::copy_n(r, int64_t{m_} * k_, q);
      with_workspace(1, [&](Real* work, int32_t size) {
        pick(sorgqr_, dorgqr_)(m_, columns, k_, q, m_, copy_.data(), work, size, status_);
      });
    }
    for (int64_t j = 0; j < k_; ++j) std::fill(r + j * m_ + j + 1, r + (j + 1) * m_, 0);
  }

  // These methods go on until they converge, which they would not with an element that is not finite.
  void iterate(Real* out) {
    if (!std::all_of(given(0), given(0) + size_, [](Real element) { return std::isfinite(element); })) {
      std::fill_n(out, width_, std::numeric_limits<Real>::quiet_NaN());
      return;
    }
    if (routine_.kind == Routine::LeastSquares) {
      if constexpr (kIsWide) least_squares(out);
    } else if (!finds_spectrum(routine_)) {
      exponential(out);
    } else if constexpr (kIsWide || kIteratesInFloat32) {
      routine_.kind == Routine::Svd ? svd(out) : routine_.kind == Routine::Eigh ? eigh(out) : eig(out);
      out[width_ - 1] = static_cast<Real>(status_);
    }
  }

  void svd(Real* values) {
    const bool is_full = routine_.option == Routine::kFull;
    const char* job = is_full ? "A" : routine_.option == Routine::kThin ? "S" : "N";
    Real* const a = working_copy(0);
    Real* const u = values + k_;
    Real* const vh = routine_.option == Routine::kNoVectors ? u : u + int64_t{m_} * (is_full ? m_ : k_);
    integers_.resize(int64_t{8} * k_);
    with_workspace(0, [&](Real* work, int32_t size) {
      pick(sgesdd_, dgesdd_)(job, m_, n_, a, m_, values, u, m_, vh, is_full ? n_ : k_, work, size, integers_.data(),
                             status_, 1);
    });
  }

  void eigh(Real* values) {
    const bool has_vectors = (routine_.option & Routine::kVectors) != 0;
    Real* const a = has_vectors ? copied(0, values + n_).data : working_copy(0);
    integers_.resize(3 + int64_t{5} * n_);
    const OlderRotations signs;
    with_workspace(0, [&](Real* work, int32_t size) {
      pick(ssyevd_, dsyevd_)(has_vectors ? "V" : "N", (routine_.option & Routine::kUpper) != 0 ? "U" : "L", n_, a, n_,
                             values, work, size, integers_.data(), static_cast<int32_t>(integers_.size()), status_, 1,
                             1);
    });
  }

  void eig(Real* out) {
    const bool has_vectors = routine_.option == Routine::kVectors;
    Real* const a = working_copy(size_ + int64_t{2} * n_);
    const Matrix vectors = square(a + size_);
    Real* const real = a + 2 * size_;
    Real* const imaginary = real + n_;
    with_workspace(0, [&](Real* work, int32_t size) {
      pick(sgeev_, dgeev_)("N", has_vectors ? "V" : "N", n_, a, n_, real, imaginary, nullptr, 1, vectors.data, n_, work,
                           size, status_, 1, 1);
    });
    for (int64_t j = 0; j < n_; ++j) out = std::ranges::copy(std::array{real[j], imaginary[j]}, out).out;
    // Two conjugate vectors share two columns: one for the real parts, and one for the first's imaginary parts.
    for (int64_t j = 0; has_vectors && j < n_; ++j) {
      const int64_t first = imaginary[j] < 0 && j > 0 ? j - 1 : j;
      const bool is_real = imaginary[j] == 0 || first + 1 == n_;
      for (int64_t i = 0; i < n_; ++i) {
        *out++ = vectors(i, first);
        *out++ = is_real ? 0 : first == j ? vectors(i, j + 1) : -vectors(i, j);
      }
    }
  }

  void least_squares(Real* out) {
    const int64_t sides = operands_[1].count / m_;
    const int32_t height = std::max(m_, n_);
    Real* const a = working_copy(sides * height);
    Real* const b = a + size_;
    for (int64_t j = 0; j < sides; ++j) std::copy_n(given(1) + j * m_, m_, b + j * height);
    integers_.assign(n_, 0);
    int32_t rank = 0;
    with_workspace(0, [&](Real* work, int32_t size) {
      dgelsy_(m_, n_, static_cast<int32_t>(sides), a, m_, b, height, integers_.data(), *given(2), rank, work, size,
              status_);
    });
    for (int64_t j = 0; j < sides; ++j) std::copy_n(b + j * height, n_, out + j * n_);
    out[width_ - 1] = rank;
  }

  // The matrix is halved until its norm is at most 1, or 2 for float32. Its Taylor series, in Paterson and Stockmeyer's
  // order, is then squared as often.
  void exponential(Real* out) {
    constexpr int kPowers = 4;
    constexpr int kTerms = 20;
    Real* const first = working_copy(kPowers * size_);
    const auto power = [&](int exponent) { return square(first + (exponent - 1) * size_); };
    double norm = 0;
    for (int64_t j = 0; j < n_; ++j) {
      norm = std::max(norm, std::transform_reduce(first + j * m_, first + (j + 1) * m_, 0.0, std::plus<>(),
                                                  [](Real element) { return std::abs(element); }));
    }
    if (!kIsWide) norm /= 2;
    const int halvings = norm <= 1 ? 0 : std::ilogb(std::min(norm, std::numeric_limits<double>::max())) + 1;
    scale(power(1), std::ldexp(1.0, -halvings));
    const auto multiply = [](const Matrix& result, const Matrix& a, const Matrix& b) {
      scale(result, 0);
      add_product(result, 1, a, b);
    };
    for (int exponent = 2; exponent <= kPowers; ++exponent) multiply(power(exponent), power(exponent - 1), power(1));
    double coefficients[kTerms] = {1};
    for (int term = 1; term < kTerms; ++term) coefficients[term] = coefficients[term - 1] / term;
    Matrix sum = square(out);
    Matrix next = power(kPowers + 1);
    scale(sum, 0);
    for (int term = kTerms - kPowers; term >= 0; term -= kPowers) {
      if (term < kTerms - kPowers) {
        multiply(next, sum, power(kPowers));
        std::swap(sum, next);
      }
      for (int i = kPowers - 1; i > 0; --i) add_scaled(size_, coefficients[term + i], power(i).data, sum.data);
      for (int64_t i = 0; i < n_; ++i) sum(i, i) += static_cast<Real>(coefficients[term]);
    }
    for (int i = 0; i < halvings; ++i, std::swap(sum, next)) multiply(next, sum, sum);
    if (sum.data != out) std::copy_n(sum.data, size_, out);
  }

  Routine routine_;
  int64_t width_;
  SmallVector<Operand, 4> operands_;
  // Of the first matrix, or of the right-hand sides.
  int32_t m_;
  int32_t n_;
  int32_t k_;
  int64_t size_;
  int64_t member_ = 0;
  int32_t status_ = 0;
  std::vector<Real> copy_;
  std::vector<int32_t> integers_;
  std::array<std::vector<Real>, 2> workspaces_;
};

template <class Real>
void decompose(const Graph& graph, const Node& node, std::span<const std::byte* const> operands, Real* result,
               const Workers& workers) {
  Decomposer<Real> model(graph, node, operands);
  if (node.shape[0] == 1) {
    const ProductWorkers lent(workers);
    model.run(0, result);
    return;
  }
  workers.for_ranges(node.shape[0], model.cycles(), [&](int64_t begin, int64_t end) {
    Decomposer<Real> decomposer = model;
    for (int64_t member = begin; member < end; ++member) decomposer.run(member, result);
  });
}

}  // namespace

void run_routine_on_batch(const Graph& graph, const Node& node, std::span<const std::byte* const> operands,
                          std::byte* result, const Workers& workers) {
  if (!kIteratesInFloat32 && node.dtype == DType::Float32 && finds_spectrum(node.get<Routine>())) {
    const auto* matrices = reinterpret_cast<const float*>(operands[0]);
    const std::vector<double> given(matrices, matrices + graph[node.operands[0]].count());
    std::vector<double> found(node.count());
    decompose(graph, node, std::array{reinterpret_cast<const std::byte*>(given.data())}, found.data(), workers);
    std::ranges::copy(found, reinterpret_cast<float*>(result));
    return;
  }
  node.dtype == DType::Float32 ? decompose(graph, node, operands, reinterpret_cast<float*>(result), workers)
                               : decompose(graph, node, operands, reinterpret_cast<double*>(result), workers);
}

}  // namespace rl
