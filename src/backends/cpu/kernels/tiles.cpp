// Contractions: matmul and convolution alike. Each row of a tile has its own address, so the rows may be the pixels of
// an image and the depth its windows. A block of tiles takes the depth chunk by chunk, so that each chunk of the right
// operand is fetched once, and keeps its sums on the stack. The epilogue is then one loop over that block, unless it is
// short enough to be written out for the sums of a tile while they are still in registers.

#include <bit>

#include "backends/cpu/kernels/expression.h"
#include "backends/cpu/kernels/generate.h"
#include "backends/cpu/kernels/lines.h"

namespace rl {
namespace {

using enum TileForm::Operand;

constexpr int kGuard = 2;
// Up to this many sums, a step has so few multiplies that the loop's own instructions would show.
constexpr size_t kSmallTile = 12;
constexpr int kStepsTogether = 4;

class TileGenerator {
 public:
  TileGenerator(const Kernel& kernel, Nest& nest)
      : kernel_(kernel),
        nest_(nest),
        emitter_(kernel, nest),
        product_(static_cast<int>(std::ranges::find(kernel.terms, Prim::Contract, &Kernel::Term::prim) -
                                  kernel.terms.begin())),
        dtype_(kernel.terms[product_].dtype),
        width_(kernel.panel_width()),
        column_axis_(kernel.outer_rank - 1),
        zero_(nest.constant(0)),
        one_(nest.constant(1)),
        sums_(nest.scratch(size_of(dtype_) * kTableRows * width_)),
        row_table_(nest.scratch(size_of(DType::Int64) * kTableRows * std::ssize(kernel.accesses))),
        slab_table_(nest.scratch(size_of(DType::Int64) * Tiling::kMostSlabs * kSlabColumns)) {}

  void run() {
    if (coding_.decodes() && tiling_.rows > 1) decoded_ = nest_.scratch(TileForm::kMostDecodedBytes);
    if (tiling_.margins > 0) {
      const Reg guard = nest_.load(dtype_, 1, emitter_.address(kGuard), zero_);
      slack_ = choose(equals(guard - guard, 0), zero_, nest_.constant(INT32_MAX));
    }
    const Reg block_rows = emitter_.setting(Kernel::kChunk);
    const Reg rows = count_of(tiling_.batch_rank, column_axis_);
    const Reg blocks = (rows + block_rows - 1) / block_rows;
    const Reg panels = (emitter_.extent(column_axis_) + (width_ - 1)) / width_;
    // The panels have three possible places among the digits of a task's number.
    const auto panels_if = [&](Kernel::PanelOrder order) {
      return choose(equals(emitter_.setting(Kernel::kPanelOrder), static_cast<int>(order)), panels, one_);
    };
    std::vector<Reg> extents = emitter_.extents(0, tiling_.batch_rank);
    extents.insert(extents.begin(), panels_if(Kernel::kPanelsBeforeBatches));
    extents.insert(extents.end(), {panels_if(Kernel::kPanelsBeforeRows), blocks, panels_if(Kernel::kPanelsLast)});
    const Reg first_task = nest_.add(Nest::Op::TaskBegin, DType::Int64, 1);
    const Odometer task(extents, first_task);
    const Reg table_start = nest_.variable(nest_.constant(-1));
    nest_.loop(first_task, nest_.add(Nest::Op::TaskEnd, DType::Int64, 1), one_, [&](Reg /*number*/) {
      batch_ = emitter_.origin();
      for (int axis = 0; axis < tiling_.batch_rank; ++axis) batch_ = emitter_.moved(batch_, axis, task.index(axis + 1));
      const Reg panel = task.index(0) + task.index(tiling_.batch_rank + 1) + task.index(tiling_.batch_rank + 3);
      const Reg first_row = task.index(tiling_.batch_rank + 2) * block_rows;
      const Reg row_count = at_most(rows - first_row, block_rows);
      nest_.when(nest_.apply(Prim::Ne, {first_row, nest_.get(table_start)}),
                 [&] { fill_row_table(first_row, row_count); });
      nest_.set(table_start, first_row);
      const Reg first_column = panel * width_;
      const Reg columns = at_most(emitter_.extent(column_axis_) - first_column, nest_.constant(width_));
      corner_ = emitter_.rebased(emitter_.moved(batch_, column_axis_, first_column));
      const bool has_groups = kernel_.is<TileForm>() && form().group_size > 0;
      left_offset_ = has_groups ? batch_.offsets[kLeft] + first_column : batch_.offsets[kLeft];
      const Reg right_stride = emitter_.stride(kRight, column_axis_);
      if (kernel_.is<DotForm>()) {
        take_dots(batch_.offsets[kRight] + first_column * right_stride, row_count, columns);
        epilogue(columns, row_count, sums_);
      } else {
        const Reg overlap = at_least(first_column - emitter_.setting(Kernel::kLastPanel), zero_);
        const Block block{row_count, form().ends_in_registers ? equals(columns, width_) : Reg(), equals(panel, 0)};
        multiply(batch_.offsets[kRight] + panel * right_stride - overlap, block);
        epilogue(columns, block.ends_early ? choose(block.ends_early, zero_, row_count) : row_count,
                 sums_ + overlap * size_of(dtype_));
      }
      task.advance();
    });
  }

 private:
  using Point = ExpressionEmitter::Point;
  static constexpr int kTableRows = Tiling::kMaxBlockRows + 16;
  static constexpr int kSlabColumns = 2 + Tiling::kMostMargins;

  const TileForm& form() const { return kernel_.as<TileForm>(); }

  bool is_rounded() const { return coding_.kind == Coding::NibbleDots; }
  size_t instructions_per_sum() const { return coding_.left == DType::Int16 ? 2 : 1; }

  Reg count_of(int first_axis, int end_axis) const {
    Reg count = one_;
    for (const Reg extent : emitter_.extents(first_axis, end_axis)) count = count * extent;
    return count;
  }

  Reg row_offset(int access, Reg row) { return nest_.load(DType::Int64, 1, row_table_, row + access * kTableRows); }

  // The last tile's spare rows repeat the last row, so that they read what exists.
  void fill_row_table(Reg first_row, Reg row_count) {
    const int last = column_axis_ - 1;
    const bool has_rows = last >= tiling_.batch_rank;
    const Reg run = has_rows ? emitter_.extent(last) : one_;
    const Odometer position(emitter_.extents(tiling_.batch_rank, last + !has_rows), first_row / run);
    nest_.loop(zero_ - first_row % run, row_count, run, [&](Reg run_start) {
      Point start = emitter_.origin();
      for (int axis = tiling_.batch_rank; axis < last; ++axis) {
        start = emitter_.moved(start, axis, position.index(axis - tiling_.batch_rank));
      }
      nest_.loop(at_least(run_start, zero_), at_most(run_start + run, row_count), one_, [&](Reg row) {
        const Point point = has_rows ? emitter_.moved(start, last, row - run_start) : start;
        for (int access = 0; access < std::ssize(kernel_.accesses); ++access) {
          if (access == kLeft || (access != kRight && kernel_.accesses[access].varies_by_row)) {
            nest_.store(row_table_, row + access * kTableRows, point.offsets[access]);
          }
        }
      });
      position.advance();
    });
    for (int access = 0; access < std::ssize(kernel_.accesses); ++access) {
      const bool is_of_left = access == kLeft || (is_rounded() && (access == kScales || access == kTotals));
      if (!is_of_left && access < first_margin()) continue;
      const Reg final_row = row_offset(access, row_count - 1);
      for (int spare = 0; spare < tiling_.rows - 1; ++spare) {
        nest_.store(row_table_, row_count + (access * kTableRows + spare), final_row);
      }
    }
  }

  int first_margin() const { return static_cast<int>(kernel_.accesses.size()) - tiling_.margins; }

  struct Block {
    Reg row_count;
    Reg ends_early;  // whether its epilogue runs on registers
    Reg is_first_panel;
  };
  struct Chunk {
    Reg first_slab;
    Reg end_slab;
    Reg first_step;
    Reg steps;
    Reg is_last;
    Reg first_line;  // of the right operand, if that is packed
    Reg end_line;
  };

  // The operands and the margins.
  int slab_column(int access) const { return access <= kRight ? access : access - first_margin() + 2; }

  // A slab may be only a few steps long, so its offsets are worked out once for all the tiles of a block.
  void fill_slab_table(Reg first_slab, Reg end_slab) {
    const int last = kernel_.rank() - 1;
    const Odometer position(emitter_.extents(kernel_.outer_rank, last), first_slab);
    nest_.loop(zero_, (end_slab - first_slab) * kSlabColumns, nest_.constant(kSlabColumns), [&](Reg place) {
      for (int access = 0; access < std::ssize(kernel_.accesses); ++access) {
        if (access > kRight && access < first_margin()) continue;
        Reg offset = zero_;
        for (int axis = kernel_.outer_rank; axis < last; ++axis) {
          offset = offset + position.index(axis - kernel_.outer_rank) * emitter_.stride(access, axis);
        }
        nest_.store(slab_table_, place + slab_column(access), offset);
      }
      position.advance();
    });
  }

  void for_each_chunk(const std::function<void(const Chunk&)>& body) {
    const Reg run = emitter_.extent(kernel_.rank() - 1);
    const Reg slabs = count_of(kernel_.outer_rank, kernel_.rank() - 1);
    const Reg slab_chunk = emitter_.setting(Kernel::kSlabChunk);
    const Reg depth_chunk = emitter_.setting(Kernel::kDepthChunk);
    nest_.loop(zero_, slabs, slab_chunk, [&](Reg first_slab) {
      const Reg end_slab = at_most(first_slab + slab_chunk, slabs);
      if (kernel_.inner_rank > 1) fill_slab_table(first_slab, end_slab);
      nest_.loop(zero_, run, depth_chunk, [&](Reg first_step) {
        const Reg steps = at_most(run - first_step, depth_chunk);
        body({first_slab, end_slab, first_step, steps, equals(end_slab, slabs) & equals(first_step + steps, run),
              first_slab * run + first_step, (end_slab - 1) * run + first_step + steps});
      });
    });
  }

  // The steps in which some row of a tile is inside a margin's image, if the slab starts at 0.
  struct Inside {
    int access;
    Reg begin;
    Reg end;
  };

  std::vector<Inside> insides_of(Reg first_row, int height) {
    std::vector<Inside> insides;
    for (int margin = 0; margin < tiling_.margins; ++margin) {
      const int access = first_margin() + margin;
      Reg least = row_offset(access, first_row);
      Reg most = least;
      for (int row = 1; row < height && kernel_.is<DotForm>(); ++row) {
        least = at_most(least, row_offset(access, first_row + row));
        most = at_least(most, row_offset(access, first_row + row));
      }
      const Reg start = emitter_.address(access) + batch_.offsets[access];
      const Reg length = emitter_.setting(static_cast<Kernel::Setting>(Kernel::kInsides + margin));
      insides.push_back({access, zero_ - slack_ - start - most, length + slack_ - start - least});
    }
    return insides;
  }

  struct Slab {
    const std::vector<Reg>& lefts;  // the address of each row of a tile
    Reg left_offset;                // from those, in elements
    Reg right_offset;               // in bytes
    Reg steps;
  };

  void for_each_slab(const Chunk& chunk, Reg first_row, int height, const std::function<void(const Slab&)>& body) {
    const int last = kernel_.rank() - 1;
    const std::vector<Inside> insides = insides_of(first_row, height);
    const Reg left = emitter_.address(kLeft) + left_offset_ * left_size_;
    std::vector<Reg> lefts(height);
    for (int row = 0; row < height; ++row) lefts[row] = left + row_offset(kLeft, first_row + row) * left_size_;
    const auto first_offset = [&](int access, Reg step) { return step * emitter_.stride(access, last); };
    const Reg chunk_starts[] = {first_offset(kLeft, chunk.first_step), first_offset(kRight, chunk.first_step)};
    const auto take_slab = [&](Reg place) {
      const auto offset_of = [&](int access) {
        return place ? nest_.load(DType::Int64, 1, slab_table_, place + slab_column(access)) : zero_;
      };
      Reg first = chunk.first_step;
      Reg end = first + chunk.steps;
      for (const Inside& inside : insides) {
        const Reg passed = offset_of(inside.access);
        first = at_least(first, inside.begin - passed);
        end = at_most(end, inside.end - passed);
      }
      const auto start_of = [&](int access) {
        return offset_of(access) + (insides.empty() ? chunk_starts[access] : first_offset(access, first));
      };
      const auto take = [&] {
        body({lefts, start_of(kLeft), start_of(kRight) * right_size_, insides.empty() ? chunk.steps : end - first});
      };
      insides.empty() ? take() : nest_.when(first < end, take);
    };
    if (kernel_.inner_rank == 1) return take_slab({});
    nest_.loop(zero_, (chunk.end_slab - chunk.first_slab) * kSlabColumns, nest_.constant(kSlabColumns), take_slab);
  }

  std::vector<Reg> new_sums(int height) {
    std::vector<Reg> sums(static_cast<size_t>(height) * tiling_.vectors);
    for (Reg& sum : sums) sum = nest_.variable(nest_.constant(0, dtype_, kernel_.lanes));
    return sums;
  }

  void multiply(Reg right_offset, const Block& block) {
    const Reg right = emitter_.address(kRight) + right_offset * right_size_;
    for_each_chunk([&](const Chunk& chunk) {
      if (decoded_) {
        decoder_.decode(right + chunk.first_line * line_bytes_, chunk.end_line - chunk.first_line, decoded_);
      }
      // Right for packed panels, and harmless otherwise.
      const Reg ahead = nest_.variable(right + chunk.end_line * line_bytes_);
      const int short_rows = form().has_short_tile ? tiling_.rows / 2 : 0;
      const Reg next = nest_.variable(zero_);
      nest_.loop(zero_, block.row_count - short_rows, nest_.constant(tiling_.rows), [&](Reg row) {
        tile(block, row, tiling_.rows, chunk, right, ahead);
        nest_.set(next, row + tiling_.rows);
      });
      if (short_rows == 0) return;
      const Reg row = nest_.get(next);
      nest_.when(row < block.row_count, [&] { tile(block, row, short_rows, chunk, right, ahead); });
    });
  }

  void tile(const Block& block, Reg first_row, int height, const Chunk& chunk, Reg right, Reg ahead) {
    const int count = height * tiling_.vectors;
    const Reg saved = sums_ + first_row * (size_of(dtype_) * width_);
    const std::vector<Reg> sums = new_sums(height);
    const auto take_saved = [&] {
      nest_.when(0 < chunk.first_slab + chunk.first_step, [&] {
        for (int i = 0; i < count; ++i) {
          const Reg before = nest_.load(dtype_, kernel_.lanes, saved, nest_.constant(i * kernel_.lanes));
          nest_.set(sums[i], form().adds_chunks ? before + nest_.get(sums[i]) : before);
        }
      });
    };
    if (tiling_.rows > 1) nest_.when(chunk.is_last, [&] { prefetch_rows(block, first_row, height); });
    if (tiling_.rows > 1 && kernel_.inner_rank == 1 && kernel_.accesses[kLeft].step == Kernel::Step::Unit) {
      nest_.when(block.is_first_panel, [&] { prefetch_left(block, first_row + height, chunk); });
    }
    if (!form().adds_chunks) take_saved();
    for_each_slab(chunk, first_row, height, [&](const Slab& slab) {
      if (form().group_size > 0) return accumulate_groups(sums, slab, right);
      if (decoded_) {
        const Reg passed =
            (slab.right_offset / line_bytes_ - chunk.first_line) * (coding_.span * size_of(dtype_) * width_);
        return accumulate(sums, {slab.lefts, slab.left_offset, passed, slab.steps * coding_.span}, decoded_, ahead);
      }
      const bool has_long_lines = is_rounded() || (coding_.decodes() && coding_.span > 1);
      has_long_lines ? accumulate_lines(sums, slab, right, first_row, chunk) : accumulate(sums, slab, right, ahead);
    });
    if (form().adds_chunks) take_saved();
    const Reg done = nest_.label();
    if (block.ends_early) {
      nest_.when(block.ends_early & chunk.is_last, [&] { finish_tile(block, first_row, sums, done); });
    }
    for (int i = 0; i < count; ++i) nest_.store(saved, nest_.constant(i * kernel_.lanes), nest_.get(sums[i]));
    nest_.jump(done);
    nest_.land(done);
  }

  // What the epilogue reads and writes lies in short runs, a row apart, which the processor does not foresee.
  void prefetch_rows(const Block& block, Reg first_row, int height) {
    nest_.loop(first_row, at_most(first_row + height, block.row_count), one_, [&](Reg row) {
      const Point start = row_start(row);
      for (int access = kRight + 1; access < first_margin(); ++access) {
        const Kernel::Access& kind = kernel_.accesses[access];
        if (kind.varies_by_row && kind.step == Kernel::Step::Unit) emitter_.prefetch(start, access, width_);
      }
    });
    const Kernel::Store* const turned = turned_store();
    if (!turned) return;
    const Point start = row_start(first_row);
    nest_.loop(zero_, nest_.constant(width_), one_,
               [&](Reg column) { emitter_.prefetch(emitter_.moved(start, column_axis_, column), turned->access, 1); });
  }

  // The first panel meets the rows of the left operand in main memory. Long ones are foreseen once they have begun.
  void prefetch_left(const Block& block, Reg first_row, const Chunk& chunk) {
    constexpr int64_t kMostBytes = 512;
    const Reg bytes = at_most(chunk.steps * (coding_.span * left_size_), nest_.constant(kMostBytes));
    nest_.loop(first_row, at_most(first_row + tiling_.rows, block.row_count), one_, [&](Reg row) {
      const Reg start = emitter_.address(kLeft) +
                        (batch_.offsets[kLeft] + row_offset(kLeft, row) + chunk.first_step * coding_.span) * left_size_;
      nest_.loop(start, start + bytes, nest_.constant(Kernel::kCacheLine),
                 [&](Reg line) { nest_.add(Nest::Op::Prefetch, DType::Int64, 1, {line}); });
    });
  }

  Point row_start(Reg row) {
    Point start = corner_;
    for (int access = kRight + 1; access < first_margin(); ++access) {
      if (kernel_.accesses[access].varies_by_row) {
        start.offsets[access] = start.offsets[access] + row_offset(access, row);
      }
    }
    return start;
  }

  void finish_tile(const Block& block, Reg first_row, const std::vector<Reg>& sums, Reg done) {
    for (int row = 0; row < std::ssize(sums) / tiling_.vectors; ++row) {
      if (row > 0) nest_.jump(done, equals(first_row + row, block.row_count));
      const Point start = row_start(first_row + row);
      for (int v = 0; v < tiling_.vectors; ++v) {
        Point point = emitter_.moved(start, column_axis_, nest_.constant(v * kernel_.lanes));
        point.values[product_] = nest_.get(sums[row * tiling_.vectors + v]);
        emitter_.store_all(point);
      }
    }
    nest_.jump(done);
  }

  void accumulate(const std::vector<Reg>& sums, const Slab& slab, Reg right, Reg ahead) {
    const int last = kernel_.rank() - 1;
    const int64_t line_bytes = decoded_ ? width_ * size_of(dtype_) : line_bytes_;
    const bool is_packed = form().prefetches || coding_.kind != Coding::Plain;
    const Reg right_step = is_packed ? nest_.constant(line_bytes) : emitter_.stride(kRight, last) * right_size_;
    const Reg line = nest_.variable(right + slab.right_offset);
    const bool adjoins = kernel_.accesses[kLeft].step == Kernel::Step::Unit;
    // Where the left operand adjoins, the steps are counted by their offsets in it.
    const Reg start = adjoins ? slab.left_offset : zero_;
    const auto take_steps = [&](Reg begin, Reg end, int together) {
      const int steps_per_fetch = together > 1 && line_bytes <= Kernel::kCacheLine ? 2 : 1;
      nest_.loop(begin, end, nest_.constant(together * unit_), [&](Reg first) {
        for (int step = 0; step < together; ++step) {
          const Reg index = first + step * unit_;
          multiply_add(sums, slab.lefts, adjoins ? index : slab.left_offset + index * emitter_.stride(kLeft, last),
                       nest_.get(line));
          nest_.set(line, nest_.get(line) + right_step);
          if (!form().prefetches || step % steps_per_fetch != 0) continue;
          nest_.add(Nest::Op::Prefetch, DType::Int64, 1, {nest_.get(ahead)});
          nest_.set(ahead, nest_.get(ahead) + emitter_.setting(Kernel::kPrefetchStep) * steps_per_fetch);
        }
      });
    };
    Reg rest = start;
    if (adjoins && tiling_.rows == 1 && kernel_.inner_rank == 1) {
      rest = start + take_streams(sums, slab, line, right_step) * unit_;
    } else if (adjoins && std::ssize(slab.lefts) == tiling_.rows &&
               sums.size() * instructions_per_sum() <= kSmallTile) {
      rest = start + (slab.steps - (slab.steps & (kStepsTogether - 1))) * unit_;
      take_steps(start, rest, kStepsTogether);
    }
    take_steps(rest, start + slab.steps * unit_, 1);
  }

  // A single row waits for memory, which delivers several far-apart runs faster than one. So the depth is cut into
  // parts that go side by side. Gives the number of steps taken, and moves `line` past them.
  Reg take_streams(const std::vector<Reg>& sums, const Slab& slab, Reg line, Reg right_step) {
    const unsigned streams = form().streams;
    const Reg part = slab.steps >> std::countr_zero(streams);
    std::vector<std::vector<Reg>> parts{sums};
    std::vector<Reg> lefts{slab.lefts[0] + slab.left_offset * left_size_};
    std::vector<Reg> rights{nest_.get(line)};
    while (parts.size() < streams) {
      parts.push_back(new_sums(1));
      lefts.push_back(lefts.back() + part * (unit_ * left_size_));
      rights.push_back(rights.back() + part * right_step);
    }
    // The short runs of a narrow panel end before the processor has foreseen them.
    const Reg next_panel = rights[0] + slab.steps * right_step;
    nest_.loop(zero_, part, one_, [&](Reg step) {
      const Reg passed = step * right_step;
      for (int64_t bytes = 0; coding_.kind != Coding::Plain && bytes < streams * line_bytes_;
           bytes += Kernel::kCacheLine) {
        nest_.add(Nest::Op::Prefetch, DType::Int64, 1, {next_panel + passed * int64_t{streams} + bytes},
                  Nest::kReadOnce);
      }
      for (size_t i = 0; i < streams; ++i) multiply_add(parts[i], {lefts[i]}, step * unit_, rights[i] + passed);
    });
    for (const std::vector<Reg>& other : std::span(parts).subspan(1)) {
      for (size_t v = 0; v < sums.size(); ++v) nest_.set(sums[v], nest_.get(sums[v]) + nest_.get(other[v]));
    }
    nest_.set(line, rights.back() + part * right_step);
    return part * int64_t{streams};
  }

  void accumulate_lines(const std::vector<Reg>& sums, const Slab& slab, Reg right, Reg first_row, const Chunk& chunk) {
    nest_.loop(zero_, slab.steps, one_, [&](Reg index) {
      const Reg line = right + slab.right_offset + index * line_bytes_;
      const Reg passed = (slab.left_offset + index * coding_.span) * left_size_;
      if (tiling_.rows == 1) decoder_.prefetch(line + TileForm::kBytesAhead / 2, 1);
      if (!is_rounded()) return decoder_.multiply(slab.lefts[0] + passed, line, sums);
      std::vector<LineDecoder::RoundedRow> rows;
      for (int row = 0; row < std::ssize(slab.lefts); ++row) {
        // The depth of such a product has a single axis.
        const auto at = [&](int access) {
          const Reg along = (chunk.first_step + index) * emitter_.stride(access, kernel_.rank() - 1);
          return emitter_.address(access) +
                 (batch_.offsets[access] + row_offset(access, first_row + row) + along) * size_of(dtype_);
        };
        rows.push_back({slab.lefts[row] + passed, at(kScales), at(kTotals)});
      }
      decoder_.multiply_rounded(rows, line, sums);
    });
  }

  // A vector holds several groups. A step takes one channel of each, and spreads it over that group's columns.
  void accumulate_groups(const std::vector<Reg>& sums, const Slab& slab, Reg right) {
    const int size = form().group_size;
    std::vector<Reg> weights(size);
    for (int step = 0; step < size; ++step) {
      const Reg offset = emitter_.stride(kRight, kernel_.rank() - 1) * step;
      weights[step] = nest_.load(dtype_, kernel_.lanes, right + slab.right_offset, offset);
    }
    for (size_t row = 0; row < sums.size(); ++row) {
      const Reg channels = nest_.load(dtype_, kernel_.lanes, slab.lefts[row], slab.left_offset);
      for (int step = 0; step < size; ++step) {
        const Reg left = nest_.add(Nest::Op::Spread, dtype_, kernel_.lanes, {channels}, size + step);
        nest_.set(sums[row], fma(left, weights[step], nest_.get(sums[row])));
      }
    }
  }

  void multiply_add(const std::vector<Reg>& sums, const std::vector<Reg>& lefts, Reg left_offset, Reg line) {
    (decoded_ ? LineDecoder(nest_, {}, dtype_, kernel_.lanes, tiling_.vectors) : decoder_)
        .multiply_step(lefts, left_offset, line, sums);
  }

  // The last tile's spare columns repeat the last column.
  void take_dots(Reg right_offset, Reg row_count, Reg columns) {
    nest_.loop(zero_, (row_count + tiling_.rows) * width_, nest_.constant(kernel_.lanes),
               [&](Reg place) { nest_.store(sums_, place, nest_.constant(0, dtype_, kernel_.lanes)); });
    for_each_chunk([&](const Chunk& chunk) {
      nest_.loop(zero_, columns, nest_.constant(tiling_.vectors), [&](Reg first_column) {
        std::vector<Reg> rights;
        for (int v = 0; v < tiling_.vectors; ++v) {
          const Reg offset = at_most(first_column + v, columns - 1) * emitter_.stride(kRight, column_axis_);
          rights.push_back(emitter_.address(kRight) + (right_offset + offset) * size_of(dtype_));
        }
        nest_.loop(zero_, row_count, nest_.constant(tiling_.rows),
                   [&](Reg row) { dot_tile(row, first_column, chunk, rights); });
      });
    });
  }

  void dot_tile(Reg first_row, Reg first_column, const Chunk& chunk, const std::vector<Reg>& rights) {
    const std::vector<Reg> sums = new_sums(tiling_.rows);
    for_each_slab(chunk, first_row, tiling_.rows, [&](const Slab& slab) {
      std::vector<Reg> lefts;
      for (const Reg left : slab.lefts) lefts.push_back(left + slab.left_offset * size_of(dtype_));
      std::vector<Reg> columns;
      for (const Reg right : rights) columns.push_back(right + slab.right_offset);
      // The fewer vectors stay in registers while the others pass.
      const bool holds_rows = lefts.size() <= columns.size();
      nest_.vector_loop(zero_, slab.steps, kernel_.lanes, [&](Reg step, Reg mask) {
        const auto load = [&](Reg address) { return nest_.load(dtype_, kernel_.lanes, address, step, mask); };
        std::vector<Reg> held;
        for (const Reg address : holds_rows ? lefts : columns) held.push_back(load(address));
        for (size_t j = 0; j < sums.size() / held.size(); ++j) {
          const Reg passing = load((holds_rows ? columns : lefts)[j]);
          for (size_t i = 0; i < held.size(); ++i) {
            const Reg sum = sums[holds_rows ? i * columns.size() + j : j * columns.size() + i];
            nest_.set(sum, fma(held[i], passing, nest_.get(sum)));
          }
        }
      });
    });
    const Reg corner = sums_ + (first_row * width_ + first_column) * size_of(dtype_);
    const int group = std::min(kernel_.lanes, 4);
    for (int row = 0; row < tiling_.rows; ++row) {
      for (int first = 0; first < tiling_.vectors; first += group) {
        std::vector<Reg> parts(group, nest_.constant(0, dtype_, group));
        for (int v = first; v < std::min(first + group, tiling_.vectors); ++v) {
          parts[v - first] = nest_.fold(Prim::Add, nest_.get(sums[row * tiling_.vectors + v]), group);
        }
        const Reg place = nest_.constant(row * width_ + first);
        nest_.store(corner, place, nest_.load(dtype_, group, corner, place) + nest_.fold_each(Prim::Add, parts));
      }
    }
  }

  // The first store that goes across the rows, as that of a transposed result does. Null if there is none.
  const Kernel::Store* turned_store() const {
    const auto found = std::ranges::find_if(kernel_.stores, [&](const Kernel::Store& store) {
      return kernel_.accesses[store.access].step == Kernel::Step::Any && kernel_.terms[store.term].dtype == dtype_;
    });
    return found == kernel_.stores.end() || !kernel_.is<TileForm>() || tiling_.rows == 1 ? nullptr : &*found;
  }

  // A turned store's values wait in the place of the sums.
  void epilogue(Reg columns, Reg row_count, Reg sums) {
    const Kernel::Store* const turned = turned_store();
    nest_.loop(zero_, row_count, one_, [&](Reg row) {
      const Point start = row_start(row);
      nest_.vector_loop(zero_, columns, kernel_.lanes, [&](Reg column, Reg mask) {
        Point point = emitter_.moved(start, column_axis_, column);
        point.mask = mask;
        point.values[product_] = nest_.load(dtype_, kernel_.lanes, sums, row * width_ + column);
        for (const Kernel::Store& store : kernel_.stores) emitter_.value(point, store.term);
        for (const Kernel::Store& store : kernel_.stores) {
          if (&store != turned) emitter_.store(point, store);
        }
        if (!turned) return;
        nest_.store(sums, row * width_ + column, nest_.splat(point.values[turned->term], kernel_.lanes), mask);
      });
    });
    if (turned) store_turned(turned->access, columns, row_count, sums);
  }

  // Where a vector's worth of rows adjoin, squares of results are transposed in registers. The rest go one by one.
  void store_turned(int access, Reg columns, Reg row_count, Reg results) {
    const int lanes = kernel_.lanes;
    const Reg address = corner_.addresses[access];
    const Reg stride = emitter_.stride(access, column_axis_);
    nest_.loop(zero_, row_count, nest_.constant(lanes), [&](Reg first) {
      const Reg end = at_most(first + lanes, row_count);
      const Reg starts = nest_.load(DType::Int64, lanes, row_table_, first + access * kTableRows) -
                         nest_.lane_index(DType::Int64, lanes);
      const Reg adjoin =
          equals(end - first, lanes) & equals(nest_.fold(Prim::Min, starts), nest_.fold(Prim::Max, starts));
      const Reg rest = nest_.whole_steps(zero_, choose(adjoin, columns, zero_), lanes, [&](Reg column) {
        std::vector<Reg> lines(lanes);
        for (int row = 0; row < lanes; ++row) {
          lines[row] = nest_.load(dtype_, lanes, results, (first + row) * width_ + column);
        }
        lines = nest_.transpose(lines);
        for (int line = 0; line < lanes; ++line) {
          nest_.store(address, row_offset(access, first) + (column + line) * stride, lines[line]);
        }
      });
      nest_.loop(rest, columns, one_, [&](Reg column) {
        nest_.loop(first, end, one_, [&](Reg row) {
          nest_.store(address, row_offset(access, row) + column * stride,
                      nest_.load(dtype_, 1, results, row * width_ + column));
        });
      });
    });
  }

  const Kernel& kernel_;
  const Tiling& tiling_ = kernel_.tiling();
  Nest& nest_;
  ExpressionEmitter emitter_;
  int product_;  // the Contract term
  DType dtype_;
  int width_;
  Coding coding_ = kernel_.coding();
  int64_t left_size_ = size_of(coding_.kind == Coding::Plain ? dtype_ : coding_.left);
  int64_t right_size_ = size_of(coding_.kind == Coding::Plain ? dtype_ : coding_.codes);
  int unit_ = coding_.kind == Coding::Dots ? coding_.span : 1;  // how many of the left operand's elements a step takes
  LineDecoder decoder_{nest_, coding_, dtype_, kernel_.lanes, tiling_.vectors};
  int64_t line_bytes_ = decoder_.line_bytes();
  int column_axis_;
  Reg zero_;
  Reg one_;
  Reg sums_;
  Reg row_table_;    // each access's offset at each row of the block, within a batch
  Reg slab_table_;   // the offsets at each slab of the chunk
  Reg decoded_;      // the chunk of the right operand, if that is decoded for several rows
  Reg slack_;        // by which the inside of each margin is widened
  Reg left_offset_;  // of the task
  Point batch_;
  Point corner_;  // the batch's, at the panel's first column
};

}  // namespace

void generate_tiles(const Kernel& kernel, Nest& nest) { TileGenerator(kernel, nest).run(); }

}  // namespace rl
