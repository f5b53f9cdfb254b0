// Attention with an online softmax, and its gradients.
//
// A task owns a block of queries, one in each lane, and passes over the keys block by block. Everything that it keeps
// is a panel: an array on the stack with one line of lanes for each feature or each key.
//
//   scores[key]     = sum over features of key[feature] * queries[feature]
//   totals[feature] = totals[feature] * rescale + sum over keys of value[feature] * weights[key]
//
// So keys and values are broadcast from where they lie, and the softmax needs no work across lanes. The gradients
// compute the weights again. For that of the keys and values the sides change places: a task owns keys, and passes over
// queries.
#include "backends/cpu/kernels/expression.h"
#include "backends/cpu/kernels/generate.h"
#include "nest/vector_math.h"

namespace rl {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();
// A block has this many tiles of the other side, so that its panels stay in the first-level cache.
constexpr int64_t kTilesPerBlock = 8;
constexpr int kStepsTogether = 4;
constexpr int64_t kStatisticsWidth = 3;

class AttentionGenerator {
 public:
  AttentionGenerator(const Kernel& kernel, Nest& nest) : kernel_(kernel), nest_(nest), emitter_(kernel, nest) {}

  void run() {
    const Reg first_task = nest_.add(Nest::Op::TaskBegin, DType::Int64, 1);
    std::vector<Reg> extents = emitter_.extents(0, query_axis_);
    extents.push_back((emitter_.extent(own_axis_) + (width_ - 1)) / width_);
    const Odometer task(extents, first_task);
    nest_.loop(first_task, nest_.add(Nest::Op::TaskEnd, DType::Int64, 1), one_, [&](Reg /*number*/) {
      for (int access = 0; access < std::ssize(kernel_.accesses); ++access) {
        Reg offset = zero_;
        for (int axis = 0; axis < query_axis_; ++axis) {
          offset = offset + task.index(axis) * emitter_.stride(access, axis);
        }
        heads_.push_back(emitter_.address(access) + offset * size_of(dtype_));
      }
      first_own_ = task.index(query_axis_) * width_;
      own_count_ = at_most(emitter_.extent(own_axis_) - first_own_, nest_.constant(width_));
      form_.pass.kind == AttentionPass::Forward ? forward() : backward();
      task.advance();
    });
  }

 private:
  using enum AttentionPass::Operand;

  // Rows of an operand, whose elements adjoin.
  struct Rows {
    Reg at(Reg row) const { return first + row * step; }

    Reg first;
    Reg step;  // in bytes
  };

  // Of the other side.
  struct Block {
    Reg first;
    Reg count;
  };

  Rows rows_of(int access, int axis, Reg first) const {
    const Reg step = emitter_.stride(access, axis) * size_of(dtype_);
    return {heads_[access] + first * step, step};
  }

  Reg splat(double value) const { return nest_.constant(value, dtype_, width_); }
  Reg element(Reg address, Reg index) const { return nest_.splat(nest_.load(dtype_, 1, address, index), width_); }
  void repeat(Reg count, const std::function<void(Reg)>& body) const { nest_.loop(zero_, count, one_, body); }

  // It has room for a last square or tile that overhangs.
  Reg new_panel(int64_t lines) const {
    return nest_.scratch(size_of(dtype_) * width_ * (lines + kernel_.lanes + form_.rows));
  }
  Reg line(Reg panel, Reg index) const { return nest_.load(dtype_, width_, panel, index * width_); }
  void set_line(Reg panel, Reg index, Reg value) const { nest_.store(panel, index * width_, value); }

  Reg zeroed_panel(int64_t lines) const {
    const Reg panel = new_panel(lines);
    repeat(nest_.constant(lines), [&](Reg index) { set_line(panel, index, splat(0)); });
    return panel;
  }

  // Calls `body` for each square of the task's own rows and so many columns, with the mask of its columns.
  void for_each_square(Reg rows, Reg columns, const std::function<void(Reg row, Reg column, Reg mask)>& body) const {
    const Reg step = nest_.constant(kernel_.lanes);
    nest_.loop(zero_, rows, step, [&](Reg row) {
      nest_.loop(zero_, columns, step, [&](Reg column) {
        body(row, column,
             nest_.lane_index(DType::Int32, kernel_.lanes) < convert(at_most(columns - column, step), DType::Int32));
      });
    });
  }

  // Lanes beyond the last row repeat it.
  void read_panel(Reg panel, const Rows& rows, Reg columns) const {
    for_each_square(nest_.constant(width_), columns, [&](Reg row, Reg column, Reg mask) {
      std::vector<Reg> square(kernel_.lanes);
      for (int i = 0; i < kernel_.lanes; ++i) {
        square[i] = nest_.load(dtype_, kernel_.lanes, rows.at(at_most(row + i, own_count_ - 1)), column, mask);
      }
      square = nest_.transpose(square);
      for (int i = 0; i < kernel_.lanes; ++i) nest_.store(panel, (column + i) * width_ + row, square[i]);
    });
  }

  Reg own_panel(int access, int64_t columns) const {
    const Reg panel = new_panel(columns);
    read_panel(panel, rows_of(access, own_axis_, first_own_), nest_.constant(columns));
    return panel;
  }

  void write_result(Reg panel, int64_t columns) const {
    const Rows rows = rows_of(static_cast<int>(heads_.size()) - 1, own_axis_, first_own_);
    const Reg lines = nest_.scratch(size_of(dtype_) * kernel_.lanes * kernel_.lanes);
    for_each_square(own_count_, nest_.constant(columns), [&](Reg row, Reg column, Reg mask) {
      std::vector<Reg> square(kernel_.lanes);
      for (int i = 0; i < kernel_.lanes; ++i) {
        square[i] = nest_.load(dtype_, kernel_.lanes, panel, (column + i) * width_ + row);
      }
      square = nest_.transpose(square);
      for (int i = 0; i < kernel_.lanes; ++i) nest_.store(lines, nest_.constant(i * kernel_.lanes), square[i]);
      const auto store_rows = [&](Reg lanes) {
        repeat(at_most(own_count_ - row, nest_.constant(kernel_.lanes)), [&](Reg i) {
          nest_.store(rows.at(row + i), column, nest_.load(dtype_, kernel_.lanes, lines, i * kernel_.lanes), lanes);
        });
      };
      // A masked store must leave out at least one lane.
      nest_.when(column < columns - kernel_.lanes + 1, [&] { store_rows({}); });
      nest_.when(columns - kernel_.lanes < column, [&] { store_rows(mask); });
    });
  }

  // One register tile: for each of its rows, the sum over `depth` of left(row, step) * panel[step].
  std::vector<Reg> tile(int rows, Reg depth, Reg panel, const std::function<Reg(int row, Reg step)>& left) const {
    std::vector<Reg> sums(rows);
    for (Reg& sum : sums) sum = nest_.variable(splat(0));
    const auto take = [&](Reg step) {
      const Reg right = line(panel, step);
      for (int row = 0; row < rows; ++row) nest_.set(sums[row], fma(left(row, step), right, nest_.get(sums[row])));
    };
    const Reg rest = nest_.whole_steps(zero_, depth, kStepsTogether, [&](Reg first) {
      for (int step = 0; step < kStepsTogether; ++step) take(first + step);
    });
    nest_.loop(rest, depth, one_, take);
    for (Reg& sum : sums) sum = nest_.get(sum);
    return sums;
  }

  // A line for each row of the block: its dot product with each of the task's own rows.
  Reg dot_products(int access, const Block& block, Reg own, int64_t columns) const {
    const Reg products = new_panel(block_lines_);
    const Rows rows = rows_of(access, other_axis_, block.first);
    nest_.loop(zero_, block.count, nest_.constant(form_.rows), [&](Reg first) {
      std::vector<Reg> addresses(form_.rows);
      for (int row = 0; row < form_.rows; ++row) addresses[row] = rows.at(at_most(first + row, block.count - 1));
      const std::vector<Reg> sums = tile(form_.rows, nest_.constant(columns), own,
                                         [&](int row, Reg step) { return element(addresses[row], step); });
      for (int row = 0; row < form_.rows; ++row) set_line(products, first + row, sums[row]);
    });
    return products;
  }

  // Adds the block's rows to the totals, by their weights. The totals are first multiplied by `rescale`.
  void add_weighted(Reg totals, int access, const Block& block, Reg weights, int64_t columns, Reg rescale) const {
    const Rows rows = rows_of(access, other_axis_, block.first);
    const auto add_tile = [&](Reg first, int height) {
      const Rows part{rows.first + first * size_of(dtype_), rows.step};
      const std::vector<Reg> sums = tile(
          height, block.count, weights, [&](int row, Reg step) { return element(part.at(step), nest_.constant(row)); });
      for (int row = 0; row < height; ++row) {
        const Reg before = line(totals, first + row);
        set_line(totals, first + row, rescale ? fma(before, line(rescale, zero_), sums[row]) : before + sums[row]);
      }
    };
    const auto rest = static_cast<int>(columns % form_.rows);
    const Reg end = nest_.constant(columns - rest);
    nest_.loop(zero_, end, nest_.constant(form_.rows), [&](Reg first) { add_tile(first, form_.rows); });
    if (rest > 0) add_tile(end, rest);
  }

  // Gives whether any pair of the block is not masked.
  Reg read_bias(const Block& block) {
    const auto access = static_cast<int>(form_.pass.bias_operand());
    bias_ = new_panel(block_lines_);
    Rows rows = rows_of(access, query_axis_, owns_keys_ ? block.first : first_own_);
    rows.first = rows.first + (owns_keys_ ? first_own_ : block.first) * size_of(dtype_);
    const bool transposes = !owns_keys_ && form_.bias == AttentionForm::kBiasByPair;
    if (transposes) read_panel(bias_, rows, block.count);
    const Reg is_own = nest_.lane_index(DType::Int32, width_) < convert(own_count_, DType::Int32);
    const Reg highest = nest_.variable(splat(kMasked));
    repeat(block.count, [&](Reg index) {
      if (owns_keys_) {
        set_line(bias_, index,
                 choose(is_own, nest_.load(dtype_, width_, rows.at(index), zero_, is_own), splat(kMasked)));
      } else if (!transposes) {
        set_line(bias_, index, element(rows.first, index));
      }
      nest_.set(highest, nest_.apply(Prim::Max, {nest_.get(highest), line(bias_, index)}));
    });
    const Reg top = nest_.fold(Prim::Max, nest_.get(highest));
    return nest_.apply(Prim::Ne, {top, top.like(kMasked)});
  }

  // Blocks that are wholly masked are left out, if `may_skip`.
  void for_each_block(Reg may_skip, const std::function<void(const Block&)>& body) {
    Reg begin = zero_;
    Reg end = emitter_.extent(other_axis_);
    if (form_.pass.is_causal && owns_keys_) begin = first_own_;
    if (form_.pass.is_causal && !owns_keys_) end = choose(may_skip, at_most(first_own_ + own_count_, end), end);
    nest_.loop(begin, end, nest_.constant(block_lines_), [&](Reg first) {
      const Block block{first, at_most(end - first, nest_.constant(block_lines_))};
      if (form_.bias == AttentionForm::kNoBias) return body(block);
      nest_.when(read_bias(block) | nest_.apply(Prim::Not, {may_skip}), [&] { body(block); });
    });
  }

  Reg masked_score(Reg products, const Block& block, Reg index) const {
    Reg score = line(products, index);
    if (bias_) score = score + line(bias_, index);
    if (!form_.pass.is_causal) return score;
    const Reg distance =
        at_least(at_most(block.first + index - first_own_, nest_.constant(width_)), nest_.constant(-1));
    const Reg other = convert(distance, DType::Int32);
    const Reg own = nest_.lane_index(DType::Int32, width_);
    return choose(owns_keys_ ? other < own : own < other, splat(kMasked), score);
  }

  // A row that is masked so far has no peak to subtract.
  Reg finite_peak(Reg peak) const { return choose(equals(peak, kMasked), splat(0), peak); }

  void forward() {
    const int64_t columns = form_.value_width;
    const Reg queries = own_panel(kQuery, form_.key_width);
    const Reg totals = zeroed_panel(columns + 2);
    // These are kept in memory, since the tiles need every register.
    const Reg peak = totals + size_of(dtype_) * width_ * columns;
    const Reg sum = peak + size_of(dtype_) * width_;
    const Reg rescale = new_panel(1);
    set_line(peak, zero_, splat(kMasked));
    const Reg guard = nest_.load(dtype_, 1, heads_[kGuard], zero_);
    for_each_block(equals(guard - guard, 0), [&](const Block& block) {
      const Reg scores = dot_products(kKey, block, queries, form_.key_width);
      const Reg highest = nest_.variable(line(peak, zero_));
      repeat(block.count, [&](Reg index) {
        const Reg score = masked_score(scores, block, index);
        if (bias_ || form_.pass.is_causal) set_line(scores, index, score);
        nest_.set(highest, at_least(nest_.get(highest), score));
      });
      const Reg shift = finite_peak(nest_.get(highest));
      set_line(rescale, zero_, emit_decay(line(peak, zero_) - shift));
      set_line(peak, zero_, nest_.get(highest));
      const Reg added = nest_.variable(splat(0));
      repeat(block.count, [&](Reg index) {
        const Reg weight = emit_decay(line(scores, index) - shift);
        set_line(scores, index, weight);
        nest_.set(added, nest_.get(added) + weight);
      });
      set_line(sum, zero_, fma(line(sum, zero_), line(rescale, zero_), nest_.get(added)));
      add_weighted(totals, kValue, block, scores, columns, rescale);
    });
    const Reg scale = choose(equals(line(sum, zero_), 0), splat(0), 1.0 / line(sum, zero_));
    repeat(nest_.constant(columns), [&](Reg index) { set_line(totals, index, line(totals, index) * scale); });
    set_line(peak, zero_, finite_peak(line(peak, zero_)));
    set_line(sum, zero_, scale);
    write_result(totals, columns + (form_.pass.keeps_statistics ? 2 : 0));
  }

  void backward() {
    const int scoring = owns_keys_ ? kQuery : kKey;  // the other side's operands
    const int weighted = owns_keys_ ? kGradient : kValue;
    const int64_t columns = form_.key_width + (owns_keys_ ? form_.value_width : 0);
    const Reg own_scoring = own_panel(owns_keys_ ? kKey : kQuery, form_.key_width);
    const Reg own_weighted = own_panel(owns_keys_ ? kValue : kGradient, form_.value_width);
    const Reg own_statistics = owns_keys_ ? Reg() : own_panel(kStatistics, kStatisticsWidth);
    const Reg totals = zeroed_panel(columns);
    for_each_block(nest_.constant(true, DType::Bool), [&](const Block& block) {
      const Reg weights = dot_products(scoring, block, own_scoring, form_.key_width);
      const Reg slopes = dot_products(weighted, block, own_weighted, form_.value_width);
      const Rows statistics = rows_of(kStatistics, query_axis_, block.first);
      repeat(block.count, [&](Reg index) {
        const auto statistic = [&](int which) {
          const Reg column = nest_.constant(which);
          return owns_keys_ ? element(statistics.at(index), column) : line(own_statistics, column);
        };
        const Reg weight = emit_decay(masked_score(weights, block, index) - statistic(0)) * statistic(1);
        if (owns_keys_) set_line(weights, index, weight);
        set_line(slopes, index, weight * (line(slopes, index) - statistic(2)));
      });
      add_weighted(totals, scoring, block, slopes, form_.key_width, {});
      if (!owns_keys_) return;
      add_weighted(totals + size_of(dtype_) * width_ * form_.key_width, weighted, block, weights, form_.value_width,
                   {});
    });
    write_result(totals, columns);
  }

  const Kernel& kernel_;
  const AttentionForm& form_ = kernel_.as<AttentionForm>();
  Nest& nest_;
  ExpressionEmitter emitter_;
  DType dtype_ = kernel_.terms[0].dtype;
  int width_ = form_.vectors * kernel_.lanes;
  int64_t block_lines_ = kTilesPerBlock * form_.rows;
  bool owns_keys_ = form_.pass.kind == AttentionPass::KeyAndValueGradient;
  int query_axis_ = kernel_.rank() - 2;
  int own_axis_ = query_axis_ + (owns_keys_ ? 1 : 0);
  int other_axis_ = query_axis_ + (owns_keys_ ? 0 : 1);
  Reg zero_ = nest_.constant(0);
  Reg one_ = nest_.constant(1);
  std::vector<Reg> heads_;  // the address of each access for the task's head
  Reg first_own_;
  Reg own_count_;
  Reg bias_;  // the block's panel
};

}  // namespace

void generate_attention(const Kernel& kernel, Nest& nest) { AttentionGenerator(kernel, nest).run(); }

}  // namespace rl
