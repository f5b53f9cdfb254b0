// A small constant matrix, applied down and across each tile of an image, with vectors along the channels.

#include "graph/winograd.h"
#include "kernels/expression.h"
#include "kernels/generate.h"

namespace rl {
namespace {

// A longer epilogue is a loop over the tile, to bound the compile time.
constexpr size_t kMostUnrolledTerms = 12;

using Row = std::vector<double>;

// Each term whose factor is 1 saves a multiply, so one of them comes first.
Reg weighted_sum(const Row& factors, const std::vector<Reg>& values) {
  const size_t first = std::ranges::find(factors, 1.0) - factors.begin();
  Reg sum = first < factors.size() ? values[first] : Reg();
  for (size_t i = 0; i < factors.size(); ++i) {
    if (i == first || factors[i] == 0) continue;
    const Reg value = values[i];
    sum = !sum               ? value * factors[i]
          : factors[i] == 1  ? sum + value
          : factors[i] == -1 ? sum - value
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

class MixGenerator {
 public:
  MixGenerator(const Kernel& kernel, Nest& nest)
      : kernel_(kernel),
        nest_(nest),
        emitter_(kernel, nest),
        mix_(static_cast<int>(std::ranges::find(kernel.terms, Prim::Mix, &Kernel::Term::prim) - kernel.terms.begin())),
        dtype_(kernel.terms[mix_].dtype),
        matrix_(matrix_of(kernel.terms[mix_].index)),
        down_(kernel.outer_rank) {}

  void run() {
    const int channel_axis = kernel_.outer_rank - 1;
    const Reg first_task = nest_.add(Nest::Op::TaskBegin, DType::Int64, 1);
    const Odometer task(emitter_.extents(0, channel_axis), first_task);
    nest_.loop(first_task, nest_.add(Nest::Op::TaskEnd, DType::Int64, 1), nest_.constant(1), [&](Reg /*number*/) {
      Point start = emitter_.origin();
      for (int axis = 0; axis < channel_axis; ++axis) start = emitter_.moved(start, axis, task.index(axis));
      nest_.loop(nest_.constant(0), emitter_.extent(channel_axis), nest_.constant(kernel_.lanes),
                 [&](Reg channel) { tile(emitter_.moved(start, channel_axis, channel)); });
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
    if (!kernel_.is_ragged) return nest_.constant(std::ssize(matrix_));
    return emitter_.address(1 + direction) + corner.offsets[1 + direction];
  }

  void finish(Point point, Reg value) const {
    point.values[mix_] = value;
    emitter_.store_all(point);
  }

  void tile(const Point& corner) {
    const int64_t side = std::ssize(matrix_);
    const int64_t source_side = std::ssize(matrix_[0]);
    std::vector<std::vector<Reg>> rows(side);
    for (int64_t x = 0; x < source_side; ++x) {
      std::vector<Reg> column;
      for (int64_t y = 0; y < source_side; ++y) {
        const Reg offset = corner.offsets[0] + emitter_.stride(0, down_) * y + emitter_.stride(0, down_ + 1) * x;
        column.push_back(nest_.load(dtype_, kernel_.lanes, emitter_.address(0), offset));
      }
      column = multiply(matrix_, column);
      for (int64_t y = 0; y < side; ++y) rows[y].push_back(column[y]);
    }
    const bool is_unrolled = kernel_.terms.size() <= kMostUnrolledTerms && kernel_.is_light();
    const Reg saved = is_unrolled ? Reg() : nest_.scratch(side * side * kernel_.lanes * size_of(dtype_));
    for (int64_t y = 0; y < side; ++y) {
      const std::vector<Reg> row = multiply(matrix_, rows[y]);
      for (int64_t x = 0; x < side; ++x) {
        const auto store = [&] { finish(at(corner, nest_.constant(y), nest_.constant(x)), row[x]); };
        if (!is_unrolled) {
          nest_.store(saved, nest_.constant((y * side + x) * kernel_.lanes), row[x]);
        } else if (kernel_.is_ragged) {
          nest_.when((y < room(corner, 0)) & (x < room(corner, 1)), store);
        } else {
          store();
        }
      }
    }
    if (is_unrolled) return;
    const auto walk = [&](int direction, const std::function<void(Reg)>& body) {
      nest_.loop(nest_.constant(0), at_most(room(corner, direction), nest_.constant(side)), nest_.constant(1), body);
    };
    walk(0, [&](Reg y) {
      walk(1, [&](Reg x) {
        finish(at(corner, y, x), nest_.load(dtype_, kernel_.lanes, saved, (y * side + x) * kernel_.lanes));
      });
    });
  }

  const Kernel& kernel_;
  Nest& nest_;
  ExpressionEmitter emitter_;
  int mix_;  // the term
  DType dtype_;
  std::vector<Row> matrix_;
  int down_;  // the axis
};

}  // namespace

void generate_mixes(const Kernel& kernel, Nest& nest) { MixGenerator(kernel, nest).run(); }

}  // namespace rl
