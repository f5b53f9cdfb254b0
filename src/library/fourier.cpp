// Fast Fourier transforms. Short rows, and columns, go through the butterflies side by side, one in each lane. A long
// row of lanes * n numbers fills the lanes itself: lane l gets every number whose place leaves the remainder l, these
// are transformed as n points, and after a twiddle and a transposition, a last short transform runs across the lanes.
#include "library/fourier.h"

#include <cmath>
#include <map>
#include <mutex>
#include <numbers>

#include "base/buffer.h"
#include "library/fourier_loops.h"

namespace rl {
namespace {

// Side by side, longer rows would not stay in a core's cache.
constexpr int64_t kLongestShortRow = 2048;
constexpr int64_t kTableBytes = int64_t{256} << 20;

// Clockwise, by `steps` of a `whole` turn. Quarter turns are exact.
std::pair<double, double> root_of_unity(int64_t steps, int64_t whole) {
  const int64_t quarters = steps % whole * 4;
  const double angle = std::numbers::pi / 2 * static_cast<double>(quarters % whole) / static_cast<double>(whole);
  std::pair root(std::cos(angle), -std::sin(angle));
  for (int64_t i = 0; i < quarters / whole; ++i) root = {root.second, -root.first};
  return root;
}

template <class Real>
using Table = std::shared_ptr<const std::vector<Real>>;

// With one lane, the first `count` roots of that order. With more, points whose lane l holds their lth powers.
template <class Real>
Table<Real> roots_of(int64_t order, int64_t count, int64_t lanes) {
  static struct Cache {
    std::mutex mutex;
    std::map<std::tuple<int64_t, int64_t, int64_t>, Table<Real>> tables;
    int64_t bytes = 0;
  }& cache = *new Cache;
  const std::lock_guard lock(cache.mutex);
  if (const auto known = cache.tables.find({order, count, lanes}); known != cache.tables.end()) return known->second;
  std::vector<Real> table(2 * count * lanes);
  for (int64_t k = 0; k < count; ++k) {
    for (int64_t lane = 0; lane < lanes; ++lane) {
      std::tie(table[2 * k * lanes + lane], table[(2 * k + 1) * lanes + lane]) =
          root_of_unity(lanes == 1 ? k : k * lane, order);
    }
  }
  if (cache.bytes > kTableBytes) {
    cache.tables.clear();
    cache.bytes = 0;
  }
  cache.bytes += std::ssize(table) * int64_t{sizeof(Real)};
  return cache.tables[{order, count, lanes}] = std::make_shared<const std::vector<Real>>(std::move(table));
}

int64_t next_radix(int64_t length) {
  if (length % 4 == 0) return 4;
  int64_t radix = 2;
  while (length % radix != 0) ++radix;
  return radix;
}

template <class Real>
class RowTransform {
 public:
  RowTransform(const Node& source, const Node& node)
      : kind_(node.get<Routine>().kind),
        re_(kind_ == Routine::InverseFourier || kind_ == Routine::FromHalfSpectrum ? 1 : 0),
        rows_(node.shape[0]),
        source_width_(source.count() / rows_),
        width_(node.shape[1]),
        columns_(source.shape.size() == 4 ? source.shape[2] : 1),
        length_(std::min(source_width_, width_) / 2 / columns_),
        fills_lanes_(columns_ == 1 && length_ % lanes_ == 0 && length_ >= 4 * lanes_ * lanes_ &&
                     (rows_ < lanes_ || length_ > kLongestShortRow)),
        points_(fills_lanes_ ? length_ / lanes_ : length_),
        roots_(roots_of<Real>(points_, points_, 1)) {
    if (is_real()) halving_roots_ = roots_of<Real>(2 * length_, length_ / 2 + lanes_, 1);
    if (!fills_lanes_) return;
    twiddles_ = roots_of<Real>(length_, points_, lanes_);
    lane_roots_ = roots_of<Real>(lanes_, lanes_, 1);
  }

  void run(const Real* source, Real* result, const Workers& workers) const {
    const int64_t together = fills_lanes_ || columns_ > 1 ? 1 : lanes_;
    const int64_t strips = ceil_div(columns_, lanes_);
    const double cycles = static_cast<double>(points_) * (20 + std::log2(points_));
    workers.for_ranges(ceil_div(rows_, together) * strips, cycles, [&](int64_t begin, int64_t end) {
      const int64_t room = 2 * lanes_ * (points_ + lanes_ + 1);
      const Ref<Buffer> memory = Buffer::allocate(2 * room * int64_t{sizeof(Real)});
      auto* const first = reinterpret_cast<Real*>(memory->data());
      for (int64_t task = begin; task < end; ++task) {
        const int64_t row = task / strips * together;
        const Buffers buffers{first, first + room};
        if (columns_ > 1) {
          down_columns(source + row * width_, task % strips * lanes_, buffers, result + row * width_);
        } else if (fills_lanes_) {
          one_row(source + row * source_width_, buffers, result + row * width_);
        } else {
          side_by_side(source + row * source_width_, std::min(lanes_, rows_ - row), buffers, result + row * width_);
        }
      }
    });
  }

 private:
  // Each step reads the one and writes the other.
  struct Buffers {
    void flip() { std::swap(data, spare); }

    Real* data;
    Real* spare;
  };

  bool is_real() const { return kind_ == Routine::ToHalfSpectrum || kind_ == Routine::FromHalfSpectrum; }

  // Of so many transforms, whose points alternate.
  void take_passes(Buffers& buffers, int64_t length, int64_t transforms, const Table<Real>& roots) const {
    for (int64_t done = 1; done < length; buffers.flip()) {
      const int64_t radix = next_radix(length / done);
      const FourierPass<Real> pass{buffers.data,      buffers.spare, radix, length / done / radix,
                                   transforms * done, roots->data(), done,  re_};
      with_vectors<Butterflies>(&pass);
      done *= radix;
    }
  }

  // The first and the last number of a real signal's spectrum are real, whatever was given or rounded.
  void clear_ends(Real* spectrum, int64_t lanes) const {
    for (const int64_t end : {int64_t{0}, length_}) std::fill_n(spectrum + (2 * end + 1) * lanes, lanes, 0);
  }

  void unfold(Real* from, Real* to) const {
    const int64_t lanes = fills_lanes_ ? 1 : lanes_;
    const bool is_inverse = kind_ == Routine::FromHalfSpectrum;
    if (is_inverse) clear_ends(from, lanes);
    if (!is_inverse) std::copy_n(from, 2 * lanes, from + 2 * lanes * length_);
    with_vectors<Unfold>(static_cast<const Real*>(from), length_, halving_roots_->data(), is_inverse, fills_lanes_, to);
    if (!is_inverse) clear_ends(to, lanes);
  }

  void side_by_side(const Real* source, int64_t count, Buffers buffers, Real* result) const {
    with_vectors<RowsAndLanes<true>>(const_cast<Real*>(source), count, source_width_, buffers.data);
    if (kind_ == Routine::FromHalfSpectrum) unfold(buffers.data, buffers.data);
    take_passes(buffers, length_, 1, roots_);
    if (kind_ == Routine::ToHalfSpectrum) unfold(buffers.data, buffers.data);
    with_vectors<RowsAndLanes<false>>(result, count, width_, buffers.data);
  }

  // The last strip starts early enough to be whole, and keeps only what is new.
  void down_columns(const Real* source, int64_t column, Buffers buffers, Real* result) const {
    const int64_t start = std::min(column, columns_ - lanes_);
    with_vectors<ColumnsAndPoints<true>>(source + 2 * start, length_, 2 * columns_, buffers.data);
    take_passes(buffers, length_, 1, roots_);
    const Real* const points = buffers.data;
    if (start == column) {
      with_vectors<ColumnsAndPoints<false>>(points, length_, 2 * columns_, result + 2 * start);
      return;
    }
    for (int64_t i = 0; i < length_; ++i) {
      for (int64_t lane = column - start; lane < lanes_; ++lane) {
        Real* const pair = result + 2 * (i * columns_ + start + lane);
        pair[0] = points[2 * lanes_ * i + lane];
        pair[1] = points[2 * lanes_ * i + lanes_ + lane];
      }
    }
  }

  void one_row(const Real* source, Buffers buffers, Real* result) const {
    if (kind_ == Routine::FromHalfSpectrum) {
      std::copy_n(source, source_width_, buffers.data);
      unfold(buffers.data, buffers.spare);
      source = buffers.spare;
    }
    with_vectors<ColumnsAndPoints<true>>(source, points_, 2 * lanes_, buffers.data);
    take_passes(buffers, points_, 1, roots_);
    with_vectors<TurnLanes>(static_cast<const Real*>(buffers.data), points_, twiddles_->data(), re_, buffers.spare);
    buffers.flip();
    const int64_t squares = ceil_div(points_, lanes_);
    take_passes(buffers, lanes_, squares, lane_roots_);
    Real* const pairs = kind_ == Routine::ToHalfSpectrum ? buffers.spare : result;
    for (int64_t lane = 0; lane < lanes_; ++lane) {
      const Real* const points = buffers.data + 2 * lanes_ * squares * lane;
      with_vectors<ColumnsAndPoints<false>>(points, squares - 1, 2 * lanes_, pairs + 2 * points_ * lane);
      with_vectors<ColumnsAndPoints<false>>(points + 2 * lanes_ * (squares - 1), int64_t{1}, 2 * lanes_,
                                            pairs + 2 * (points_ * (lane + 1) - lanes_));
    }
    if (kind_ == Routine::ToHalfSpectrum) unfold(pairs, result);
  }

  int64_t lanes_ = vector_bytes() / int64_t{sizeof(Real)};
  Routine::Kind kind_;
  int re_;
  int64_t rows_;
  int64_t source_width_;
  int64_t width_;
  int64_t columns_;
  int64_t length_;  // of the complex transform
  bool fills_lanes_;
  int64_t points_;
  Table<Real> roots_;
  Table<Real> halving_roots_;
  Table<Real> twiddles_;
  Table<Real> lane_roots_;
};

}  // namespace

void transform_rows(const Node& source, const std::byte* data, const Node& node, std::byte* result,
                    const Workers& workers) {
  if (node.dtype == DType::Float32) {
    RowTransform<float>(source, node)
        .run(reinterpret_cast<const float*>(data), reinterpret_cast<float*>(result), workers);
  } else {
    RowTransform<double>(source, node)
        .run(reinterpret_cast<const double*>(data), reinterpret_cast<double*>(result), workers);
  }
}

}  // namespace rl
