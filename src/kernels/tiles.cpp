// Contractions: matmul and convolution alike. Each row of a tile has its own address, so the rows may be the pixels of
// an image and the depth its windows. A block of tiles takes the depth chunk by chunk, so that each chunk of the right
// operand is fetched once, and keeps its sums on the stack. The epilogue is then one loop over that block.

#include "kernels/expression.h"
#include "kernels/generate.h"

namespace rl {
namespace {

constexpr int kLeft = 0;
constexpr int kRight = 1;

class TileGenerator {
 public:
  TileGenerator(const Kernel& kernel, Nest& nest)
      : kernel_(kernel),
        nest_(nest),
        emitter_(kernel, nest),
        product_(static_cast<int>(std::ranges::find(kernel.terms, Prim::Contract, &Kernel::Term::prim) -
                                  kernel.terms.begin())),
        dtype_(kernel.terms[product_].dtype),
        width_(kernel.tile_vectors * kernel.lanes),
        column_axis_(kernel.outer_rank - 1),
        zero_(nest.constant(0)),
        one_(nest.constant(1)),
        sums_(nest.scratch(size_of(dtype_) * kTableRows * width_)),
        row_table_(nest.scratch(size_of(DType::Int64) * kTableRows * std::ssize(kernel.accesses))) {}

  void run() {
    const Reg block_rows = emitter_.setting(Kernel::kChunk);
    const Reg rows = count_of(kernel_.batch_rank, column_axis_);
    const Reg blocks = (rows + block_rows - 1) / block_rows;
    const Reg panels = (emitter_.extent(column_axis_) + (width_ - 1)) / width_;
    const Reg panels_first = 0 < emitter_.setting(Kernel::kPanelsFirst);
    std::vector<Reg> extents = emitter_.extents(0, kernel_.batch_rank);
    extents.insert(extents.end(), {choose(panels_first, panels, blocks), choose(panels_first, blocks, panels)});
    const Reg first_task = nest_.add(Nest::Op::TaskBegin, DType::Int64, 1);
    const Odometer task(extents, first_task);
    nest_.loop(first_task, nest_.add(Nest::Op::TaskEnd, DType::Int64, 1), one_, [&](Reg /*number*/) {
      Point batch = emitter_.origin();
      for (int axis = 0; axis < kernel_.batch_rank; ++axis) batch = emitter_.moved(batch, axis, task.index(axis));
      const Reg major = task.index(kernel_.batch_rank);
      const Reg minor = task.index(kernel_.batch_rank + 1);
      const Reg panel = choose(panels_first, major, minor);
      const Reg first_row = choose(panels_first, minor, major) * block_rows;
      const Reg row_count = at_most(rows - first_row, block_rows);
      fill_row_table(batch, first_row, row_count);
      multiply(batch.offsets[kRight] + panel * emitter_.stride(kRight, column_axis_), row_count);
      epilogue(panel * width_, row_count);
      task.advance();
    });
  }

 private:
  using Point = ExpressionEmitter::Point;
  static constexpr int kTableRows = Kernel::kMaxBlockRows + 16;

  Reg count_of(int first_axis, int end_axis) const {
    Reg count = one_;
    for (const Reg extent : emitter_.extents(first_axis, end_axis)) count = count * extent;
    return count;
  }

  Reg row_offset(int access, Reg row) { return nest_.load(DType::Int64, 1, row_table_, row + access * kTableRows); }

  // The last tile's spare rows repeat the first row, so that they read what exists.
  void fill_row_table(const Point& batch, Reg first_row, Reg row_count) {
    const Odometer position(emitter_.extents(kernel_.batch_rank, column_axis_), first_row);
    nest_.loop(zero_, row_count, one_, [&](Reg row) {
      Point point = batch;
      for (int axis = kernel_.batch_rank; axis < column_axis_; ++axis) {
        point = emitter_.moved(point, axis, position.index(axis - kernel_.batch_rank));
      }
      for (int access = 0; access < std::ssize(kernel_.accesses); ++access) {
        if (access != kRight) nest_.store(row_table_, row + access * kTableRows, point.offsets[access]);
      }
      position.advance();
    });
    const Reg first = row_offset(kLeft, zero_);
    for (int spare = 0; spare < kernel_.tile_rows - 1; ++spare) nest_.store(row_table_, row_count + spare, first);
  }

  void multiply(Reg right_offset, Reg row_count) {
    const int last = kernel_.rank() - 1;
    const Reg slabs = count_of(kernel_.outer_rank, last);
    const Reg slab_chunk = emitter_.setting(Kernel::kSlabChunk);
    const Reg depth_chunk = emitter_.setting(Kernel::kDepthChunk);
    const Reg right = emitter_.address(kRight) + right_offset * size_of(dtype_);
    nest_.loop(zero_, slabs, slab_chunk, [&](Reg first_slab) {
      nest_.loop(zero_, emitter_.extent(last), depth_chunk, [&](Reg first_step) {
        const Chunk chunk{first_slab, at_most(first_slab + slab_chunk, slabs), first_step,
                          at_most(emitter_.extent(last) - first_step, depth_chunk)};
        // Right for packed panels, and harmless otherwise.
        const Reg done = (chunk.end_slab - 1) * emitter_.extent(last) + first_step + chunk.steps;
        const Reg ahead = nest_.variable(right + done * (size_of(dtype_) * width_));
        nest_.loop(zero_, row_count, nest_.constant(kernel_.tile_rows),
                   [&](Reg row) { tile(row, chunk, right, ahead); });
      });
    });
  }

  struct Chunk {
    Reg first_slab;
    Reg end_slab;
    Reg first_step;
    Reg steps;
  };

  void tile(Reg first_row, const Chunk& chunk, Reg right, Reg ahead) {
    const int last = kernel_.rank() - 1;
    const int count = kernel_.tile_rows * kernel_.tile_vectors;
    const Reg saved = sums_ + first_row * (size_of(dtype_) * width_);
    std::vector<Reg> sums(count);
    for (Reg& sum : sums) sum = nest_.variable(nest_.constant(0, dtype_, kernel_.lanes));
    nest_.when(0 < chunk.first_slab + chunk.first_step, [&] {
      for (int i = 0; i < count; ++i) {
        nest_.set(sums[i], nest_.load(dtype_, kernel_.lanes, saved, nest_.constant(i * kernel_.lanes)));
      }
    });
    nest_.loop(chunk.first_slab, chunk.end_slab, one_, [&](Reg slab) {
      const Odometer position(emitter_.extents(kernel_.outer_rank, last), slab);
      const auto start_of = [&](int access) {
        Reg offset = chunk.first_step * emitter_.stride(access, last);
        for (int axis = kernel_.outer_rank; axis < last; ++axis) {
          offset = offset + position.index(axis - kernel_.outer_rank) * emitter_.stride(access, axis);
        }
        return offset;
      };
      const Reg left_start = start_of(kLeft);
      std::vector<Reg> lefts(kernel_.tile_rows);
      for (int row = 0; row < kernel_.tile_rows; ++row) {
        lefts[row] = emitter_.address(kLeft) + (row_offset(kLeft, first_row + row) + left_start) * size_of(dtype_);
      }
      accumulate(sums, lefts, right + start_of(kRight) * size_of(dtype_), chunk.steps, ahead);
    });
    for (int i = 0; i < count; ++i) nest_.store(saved, nest_.constant(i * kernel_.lanes), nest_.get(sums[i]));
  }

  void accumulate(const std::vector<Reg>& sums, const std::vector<Reg>& lefts, Reg right, Reg steps, Reg ahead) {
    const int last = kernel_.rank() - 1;
    const Reg right_step = emitter_.stride(kRight, last) * size_of(dtype_);
    const Reg line = nest_.variable(right);
    nest_.loop(zero_, steps, one_, [&](Reg step) {
      const Reg left_offset =
          kernel_.accesses[kLeft].step == Kernel::Step::Unit ? step : step * emitter_.stride(kLeft, last);
      std::vector<Reg> columns(kernel_.tile_vectors);
      for (int v = 0; v < kernel_.tile_vectors; ++v) {
        columns[v] = nest_.load(dtype_, kernel_.lanes, nest_.get(line), nest_.constant(v * kernel_.lanes));
      }
      for (int row = 0; row < kernel_.tile_rows; ++row) {
        const Reg left = nest_.splat(nest_.load(dtype_, 1, lefts[row], left_offset), kernel_.lanes);
        for (int v = 0; v < kernel_.tile_vectors; ++v) {
          const Reg sum = sums[row * kernel_.tile_vectors + v];
          nest_.set(sum, fma(left, columns[v], nest_.get(sum)));
        }
      }
      nest_.set(line, nest_.get(line) + right_step);
      nest_.add(Nest::Op::Prefetch, DType::Int64, 1, {nest_.get(ahead)});
      nest_.set(ahead, nest_.get(ahead) + emitter_.setting(Kernel::kPrefetchStep));
    });
  }

  void epilogue(Reg first_column, Reg row_count) {
    const Reg columns = at_most(emitter_.extent(column_axis_) - first_column, nest_.constant(width_));
    nest_.loop(zero_, row_count, one_, [&](Reg row) {
      Point start = emitter_.origin();
      for (int access = kRight + 1; access < std::ssize(kernel_.accesses); ++access) {
        start.offsets[access] = row_offset(access, row);
      }
      nest_.vector_loop(zero_, columns, kernel_.lanes, [&](Reg column, Reg mask) {
        Point point = emitter_.moved(start, column_axis_, first_column + column);
        point.mask = mask;
        point.values[product_] = nest_.load(dtype_, kernel_.lanes, sums_, row * width_ + column);
        for (const Kernel::Store& store : kernel_.stores) emitter_.value(point, store.term);
        for (const Kernel::Store& store : kernel_.stores) emitter_.store(point, store);
      });
    });
  }

  const Kernel& kernel_;
  Nest& nest_;
  ExpressionEmitter emitter_;
  int product_;  // the Contract term
  DType dtype_;
  int width_;
  int column_axis_;
  Reg zero_;
  Reg one_;
  Reg sums_;
  Reg row_table_;  // each access's offset at each row of the block
};

}  // namespace

void generate_tiles(const Kernel& kernel, Nest& nest) { TileGenerator(kernel, nest).run(); }

}  // namespace rl
