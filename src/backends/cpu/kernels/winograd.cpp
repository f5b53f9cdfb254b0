// A small constant matrix, applied down and across each tile of an image, with vectors along the channels.
//
// Winograd's method spreads the rounding errors of a tile's largest window over all of them. So the transform that
// gives the results first checks the tile: where a few filters show that one window is far smaller than the others, or
// that something is not finite, it computes the tile by the direct method. A tile of zeros passes, and gives zeros.

#include <limits>

#include "backends/cpu/kernels/expression.h"
#include "backends/cpu/kernels/generate.h"
#include "graph/winograd.h"

namespace rl {
namespace {

// A longer epilogue is a loop over the tile, to bound the compile time.
constexpr size_t kMostUnrolledTerms = 12;
// How far a window may lie below the mean of its tile.
constexpr double kMostUnevenness = 6;
// Leaves room for the filters that are not probed, which may be much larger.
constexpr double kLargestLevel = 0x1p96;
constexpr int64_t kWindowSide = 3;
constexpr int64_t kTaps = kWindowSide * kWindowSide;

using Row = std::vector<double>;

// Each term whose factor is 1 saves a multiply, so one of them comes first.
Reg weighted_sum(const Row& factors, const std::vector<Reg>& values) {
  const size_t first = std::ranges::find(factors, 1.0) - factors.begin();
  Reg sum = first < factors.size() ? values[first] : Reg();
  for (size_t i = 0; i < factors.size(); ++i) {
    if (i == first || factors[i] == 0) continue;
    const Reg value = values[i];
    sum = !sum                        ? value * factors[i]
          : factors[i] == 1           ? sum + value
          : factors[i] == -1          ? sum - value
          : is_integer(value.dtype()) ? sum + value * factors[i]
                                      : fma(value, value.like(factors[i]), sum);
  }
  return sum;
}

// Whether b is a with the sign of every other entry changed, as for the points p and -p.
bool is_mirror(const Row& a, const Row& b, size_t changed) {
  for (size_t i = 0; i < a.size(); ++i) {
    if (b[i] != (i % 2 == changed ? -a[i] : a[i])) return false;
  }
  return true;
}

// Neighbouring rows or columns that mirror each other share their sum and their difference.
std::vector<Reg> multiply(std::vector<Row> matrix, std::vector<Reg> values) {
  for (size_t j = 0; j + 1 < values.size(); ++j) {
    Row columns[2];
    for (const Row& row : matrix) {
      columns[0].push_back(row[j]);
      columns[1].push_back(row[j + 1]);
    }
    if (matrix.size() < 3 || !is_mirror(columns[0], columns[1], 1)) continue;
    std::tie(values[j], values[j + 1]) = std::pair(values[j] + values[j + 1], values[j] - values[j + 1]);
    for (size_t i = 0; i < matrix.size(); ++i) {
      matrix[i][j + i % 2] = columns[0][i];
      matrix[i][j + 1 - i % 2] = 0;
    }
    ++j;
  }
  std::vector<Reg> results;
  for (size_t i = 0; i < matrix.size(); ++i) {
    if (i + 1 == matrix.size() || values.size() < 5 || !is_mirror(matrix[i], matrix[i + 1], 1)) {
      results.push_back(weighted_sum(matrix[i], values));
      continue;
    }
    Row even = matrix[i];
    Row odd = matrix[i++];
    const double scale = odd[3];
    for (size_t j = 0; j < values.size(); ++j) {
      (j % 2 == 0 ? odd : even)[j] = 0;
      odd[j] /= scale;
    }
    const std::vector<Reg> halves{weighted_sum(even, values), weighted_sum(odd, values)};
    results.insert(results.end(), {weighted_sum({1, scale}, halves), weighted_sum({1, -scale}, halves)});
  }
  return results;
}

class WinogradGenerator {
 public:
  WinogradGenerator(const Kernel& kernel, Nest& nest)
      : kernel_(kernel),
        nest_(nest),
        emitter_(kernel, nest),
        term_(static_cast<int>(std::ranges::find(kernel.terms, Prim::Winograd, &Kernel::Term::prim) -
                               kernel.terms.begin())),
        dtype_(kernel.terms[term_].dtype),
        matrix_(matrix_of(form_.matrix)),
        side_(std::ssize(matrix_)),
        down_(kernel.outer_rank),
        saved_(nest.scratch(side_ * side_ * kernel.lanes * size_of(dtype_))) {}

  void run() {
    const int channel_axis = kernel_.outer_rank - 1;
    const Reg first_task = nest_.add(Nest::Op::TaskBegin, DType::Int64, 1);
    const Odometer task(emitter_.extents(0, channel_axis), first_task);
    nest_.loop(first_task, nest_.add(Nest::Op::TaskEnd, DType::Int64, 1), nest_.constant(1), [&](Reg /*number*/) {
      Point start = emitter_.origin();
      for (int axis = 0; axis < channel_axis; ++axis) start = emitter_.moved(start, axis, task.index(axis));
      const Reg is_even = form_.checks_tiles ? check(start) : Reg();
      nest_.loop(nest_.constant(0), emitter_.extent(channel_axis), nest_.constant(kernel_.lanes),
                 [&](Reg channel) { tile(emitter_.moved(start, channel_axis, channel), channel, is_even); });
      task.advance();
    });
  }

 private:
  using Point = ExpressionEmitter::Point;

  Point at(const Point& corner, Reg y, Reg x) const {
    return emitter_.moved(emitter_.moved(corner, down_, y), down_ + 1, x);
  }

  // How much of the result is left from this tile on, down (0) or across (1).
  Reg room(const Point& corner, int direction) const {
    if (!form_.is_ragged) return nest_.constant(side_);
    return emitter_.address(1 + direction) + corner.offsets[1 + direction];
  }

  void finish(Point point, Reg value) const {
    point.values[term_] = value;
    emitter_.store_all(point);
  }

  void repeat(int64_t count, const std::function<void(Reg)>& body) {
    nest_.loop(nest_.constant(0), nest_.constant(count), nest_.constant(1), body);
  }

  Reg is_inside(const Point& corner, int64_t y, int64_t x) const {
    return (y < room(corner, 0)) & (x < room(corner, 1));
  }

  void transform(const Point& corner, const std::function<void(int64_t y, int64_t x, Reg value)>& take) {
    const int64_t source_side = std::ssize(matrix_[0]);
    std::vector<std::vector<Reg>> rows(side_);
    for (int64_t x = 0; x < source_side; ++x) {
      std::vector<Reg> column;
      for (int64_t y = 0; y < source_side; ++y) {
        const Reg offset = corner.offsets[0] + emitter_.stride(0, down_) * y + emitter_.stride(0, down_ + 1) * x;
        column.push_back(nest_.load(dtype_, kernel_.lanes, emitter_.address(0), offset));
      }
      column = multiply(matrix_, column);
      for (int64_t y = 0; y < side_; ++y) rows[y].push_back(column[y]);
    }
    for (int64_t y = 0; y < side_; ++y) {
      const std::vector<Reg> row = multiply(matrix_, rows[y]);
      for (int64_t x = 0; x < side_; ++x) take(y, x, row[x]);
    }
  }

  // Each probed filter has one vote, which it shares among the pixels by the sizes of its results. So the scales of the
  // filters do not matter, and those of the channels count as much as they do in the results.
  Reg check(const Point& start) {
    const Reg zero = nest_.constant(0, dtype_, kernel_.lanes);
    std::vector<Reg> shares(side_ * side_);
    for (Reg& share : shares) share = nest_.variable(zero);
    const Reg votes = nest_.variable(zero);
    repeat(WinogradForm::kProbedFilters / kernel_.lanes, [&](Reg vector) {
      std::vector<Reg> sizes;
      std::vector<Reg> row_sums(side_);
      transform(emitter_.moved(start, down_ - 1, vector * kernel_.lanes), [&](int64_t y, int64_t x, Reg value) {
        sizes.push_back(nest_.apply(Prim::Abs, {value}));
        row_sums[y] = x == 0 ? sizes.back() : row_sums[y] + sizes.back();
      });
      const Reg level = weighted_sum(Row(side_, 1), row_sums);
      const Reg scale = choose(level < kLargestLevel, 1.0 / (level + double{std::numeric_limits<float>::min()}),
                               zero.like(std::numeric_limits<double>::quiet_NaN()));
      for (size_t i = 0; i < sizes.size(); ++i) nest_.set(shares[i], fma(sizes[i], scale, nest_.get(shares[i])));
      nest_.set(votes, fma(level, scale, nest_.get(votes)));
    });
    const Reg all_votes = nest_.get(votes);
    const Reg least = nest_.fold(Prim::Add, all_votes) * (1 / (kMostUnevenness * static_cast<double>(shares.size())));
    Reg is_even;
    for (int64_t first = 0; first < std::ssize(shares); first += kernel_.lanes) {
      std::vector<Reg> rows(kernel_.lanes, all_votes);
      for (int64_t i = first; i < std::min<int64_t>(first + kernel_.lanes, std::ssize(shares)); ++i) {
        const Reg share = nest_.get(shares[i]);
        rows[i - first] = form_.is_ragged ? choose(is_inside(start, i / side_, i % side_), share, all_votes) : share;
      }
      const Reg suffices = nest_.apply(Prim::Le, {least, nest_.fold_each(Prim::Add, rows)});
      is_even = is_even ? is_even & suffices : suffices;
    }
    return nest_.fold(Prim::And, is_even);
  }

  // The weights of a vector of filters and as many channels, as [channels, taps, filters]. Transposing them each time
  // spares every model a packed copy that few inputs need.
  Reg transpose_weights(Reg first_filter, Reg first_channel) {
    const int access = static_cast<int>(kernel_.accesses.size()) - 1;
    const int lanes = kernel_.lanes;
    const Reg pitch = emitter_.stride(access, down_ - 1);
    const Reg transposed = nest_.scratch(kTaps * lanes * lanes * size_of(dtype_));
    repeat(kTaps, [&](Reg square) {
      std::vector<Reg> rows(lanes);
      Reg offset = first_filter * pitch + first_channel * kTaps + square * lanes;
      for (Reg& row : rows) {
        row = nest_.load(dtype_, lanes, emitter_.address(access), offset);
        offset = offset + pitch;
      }
      rows = nest_.transpose(rows);
      for (int i = 0; i < lanes; ++i) nest_.store(transposed, (square * lanes + i) * lanes, rows[i]);
    });
    return transposed;
  }

  // Leaves the results in saved_.
  void convolve_directly(const Point& corner, Reg first_filter) {
    const int image = static_cast<int>(kernel_.accesses.size()) - 2;
    const int lanes = kernel_.lanes;
    const Reg row_step = emitter_.stride(image, down_);
    const Reg channels = emitter_.stride(image, down_ + 1);
    // Sixteen sums would not leave a register to spare where there are only sixteen.
    const int64_t height = side_ == 4 && lanes < 16 ? 2 : side_;
    const int64_t pixels = height * side_;
    // Four sums would wait for each other, so even and odd channels then have their own.
    const int64_t ways = pixels < 8 ? 2 : 1;
    repeat(side_ * side_, [&](Reg pixel) { nest_.store(saved_, pixel * lanes, nest_.constant(0, dtype_, lanes)); });
    nest_.loop(nest_.constant(0), channels, nest_.constant(lanes), [&](Reg first_channel) {
      const Reg weights = transpose_weights(first_filter, first_channel);
      nest_.loop(nest_.constant(0), nest_.constant(side_), nest_.constant(height), [&](Reg top) {
        std::vector<Reg> sums(ways * pixels);
        for (Reg& sum : sums) sum = nest_.variable(nest_.constant(0, dtype_, lanes));
        repeat(kTaps, [&](Reg tap) {
          const Reg first = corner.offsets[image] + (top + tap / kWindowSide) * row_step + tap % kWindowSide * channels;
          const Reg window = emitter_.address(image) + (first + first_channel) * size_of(dtype_);
          repeat(lanes / ways, [&](Reg step) {
            for (int64_t i = 0; i < std::ssize(sums); ++i) {
              const Reg channel = step * ways + i / pixels;
              const Reg weight = nest_.load(dtype_, lanes, weights, (channel * kTaps + tap) * lanes);
              const Reg row = window + (row_step * (i % pixels / side_) + channel) * size_of(dtype_);
              const Reg pixel = nest_.load(dtype_, 1, row, channels * (i % side_));
              nest_.set(sums[i], fma(pixel, weight, nest_.get(sums[i])));
            }
          });
        });
        for (int64_t i = 0; i < std::ssize(sums); ++i) {
          const Reg place = (top * side_ + i % pixels) * lanes;
          nest_.store(saved_, place, nest_.load(dtype_, lanes, saved_, place) + nest_.get(sums[i]));
        }
      });
    });
  }

  void finish_saved(const Point& corner) {
    const auto walk = [&](int direction, const std::function<void(Reg)>& body) {
      nest_.loop(nest_.constant(0), at_most(room(corner, direction), nest_.constant(side_)), nest_.constant(1), body);
    };
    walk(0, [&](Reg y) {
      walk(1, [&](Reg x) {
        finish(at(corner, y, x), nest_.load(dtype_, kernel_.lanes, saved_, (y * side_ + x) * kernel_.lanes));
      });
    });
  }

  void tile(const Point& corner, Reg channel, Reg is_even) {
    const bool is_unrolled = kernel_.terms.size() <= kMostUnrolledTerms && kernel_.is_light();
    const auto take = [&](int64_t y, int64_t x, Reg value) {
      const auto store = [&] { finish(at(corner, nest_.constant(y), nest_.constant(x)), value); };
      if (!is_unrolled) {
        nest_.store(saved_, nest_.constant((y * side_ + x) * kernel_.lanes), value);
      } else if (form_.is_ragged) {
        nest_.when(is_inside(corner, y, x), store);
      } else {
        store();
      }
    };
    if (!is_even) {
      transform(corner, take);
    } else {
      nest_.when(is_even, [&] { transform(corner, take); });
      nest_.when(nest_.apply(Prim::Not, {is_even}), [&] {
        convolve_directly(corner, channel);
        if (is_unrolled) finish_saved(corner);
      });
    }
    if (!is_unrolled) finish_saved(corner);
  }

  const Kernel& kernel_;
  const WinogradForm& form_ = kernel_.as<WinogradForm>();
  Nest& nest_;
  ExpressionEmitter emitter_;
  int term_;  // the Winograd one
  DType dtype_;
  std::vector<Row> matrix_;
  int64_t side_;  // of a tile of results
  int down_;      // the axis
  Reg saved_;     // a vector for each of those results
};

}  // namespace

void generate_winograd(const Kernel& kernel, Nest& nest) { WinogradGenerator(kernel, nest).run(); }

}  // namespace rl
