// Scatters. For zeros.index_add(0, target, x[source] * weight), one kernel reads a row of x, scales it, and adds it to
// its row of the result, so the messages are never stored.
//
// Threads share the work by destination: each goes through all the offsets, and takes the rows that fall in its own
// range. So what meets in one element is combined in order, with any number of threads.
#include "backends/cpu/kernels/expression.h"
#include "backends/cpu/kernels/generate.h"

namespace rl {
namespace {

// This many offsets are computed before any is used.
constexpr int64_t kBlock = 2048;
constexpr int64_t kRowsAhead = 16;
// A load may have to wait until the address of every earlier store is known, so this many offsets are loaded together.
constexpr int kBurst = 4;
constexpr int kVectorsTogether = 4;

class ScatterGenerator {
 public:
  ScatterGenerator(const Kernel& kernel, Nest& nest) : kernel_(kernel), nest_(nest), emitter_(kernel, nest) {}

  void run() {
    const Reg ranges = emitter_.setting(Kernel::kChunk);
    const Reg first_task = nest_.add(Nest::Op::TaskBegin, DType::Int64, 1);
    std::vector<Reg> extents = emitter_.extents(0, kernel_.outer_rank);
    extents.push_back(ranges);
    const Odometer task(extents, first_task);
    nest_.loop(first_task, nest_.add(Nest::Op::TaskEnd, DType::Int64, 1), one_, [&](Reg /*number*/) {
      Point start = emitter_.origin();
      for (int axis = 0; axis < kernel_.outer_rank; ++axis) start = emitter_.moved(start, axis, task.index(axis));
      const Reg range_size = emitter_.value(start, form_.limit_term) / ranges + 1;
      range_begin_ = task.index(kernel_.outer_rank) * range_size;
      range_end_ = range_begin_ + range_size;
      walk(start, kernel_.outer_rank);
      task.advance();
    });
  }

 private:
  using Point = ExpressionEmitter::Point;

  Reg offset_at(Point& point) const {
    const Reg offset = emitter_.value(point, form_.offset_term);
    return at_most(at_least(offset, offset.like(0)), emitter_.value(point, form_.limit_term));
  }

  // Computes the value, and makes the kernel's other stores.
  Reg value_at(Point& point) const {
    for (const Kernel::Store& store : kernel_.stores) emitter_.value(point, store.term);
    for (const Kernel::Store& store : std::span(kernel_.stores).subspan(1)) emitter_.store(point, store);
    return nest_.splat(emitter_.value(point, target_.term), point.lanes);
  }

  void combine(Reg position, Reg value, Reg mask) const {
    const Reg address = emitter_.address(target_.access);
    const DType dtype = value.dtype();
    if (form_.combiner != Prim::Copy) {
      const Reg before = convert(nest_.load(dtype, value.lanes(), address, position, mask), compute_type(dtype));
      value = convert(nest_.apply(form_.combiner, {before, convert(value, compute_type(dtype))}), dtype);
    }
    nest_.store(address, position, value, mask);
  }

  // Down to the last axis along which the offsets may vary, which goes block by block.
  void walk(Point& point, int axis) {
    const int first_of_row = kernel_.rank() - form_.row_rank;
    if (axis == first_of_row) return take_row(point, axis, offset_at(point));
    const Reg extent = emitter_.extent(axis);
    const bool is_last = axis + 1 == first_of_row;
    nest_.loop(zero_, extent, nest_.constant(is_last ? kBlock : 1), [&](Reg index) {
      Point next = emitter_.moved(point, axis, index);
      if (!is_last) return walk(next, axis + 1);
      const Reg count = at_most(extent - index, nest_.constant(kBlock));
      form_.row_rank > 0 ? take_rows(next, axis, count) : take_elements(next, axis, count);
    });
  }

  // The offsets of a block, and after them a burst of one that no task owns.
  Reg find_offsets(const Point& start, int axis, Reg count) {
    const Reg offsets = nest_.scratch(size_of(DType::Int64) * (kBlock + kBurst));
    const auto find = [&](Reg row) {
      Point point = emitter_.moved(start, axis, row);
      nest_.store(offsets, row, emitter_.value(point, form_.offset_term));
    };
    const Reg rest = nest_.whole_steps(zero_, count, kBurst, [&](Reg first) {
      for (int i = 0; i < kBurst; ++i) find(first + i);
    });
    nest_.loop(rest, count, one_, find);
    Point point = start;
    const Reg limit = nest_.splat(emitter_.value(point, form_.limit_term), kBurst);
    nest_.loop(zero_, count, nest_.constant(kBurst), [&](Reg first) {
      const Reg found = nest_.load(DType::Int64, kBurst, offsets, first);
      nest_.store(offsets, first, at_most(at_least(found, found.like(0)), limit));
    });
    nest_.store(offsets, count, nest_.constant(-1, DType::Int64, kBurst));
    return offsets;
  }

  // The rows of this task are listed first, since a branch on each would be mispredicted half of the time.
  void take_rows(const Point& start, int axis, Reg count) {
    const Reg all_offsets = find_offsets(start, axis, count);
    const Reg indices = nest_.scratch(size_of(DType::Int64) * (kBlock + 1));
    const Reg offsets = nest_.scratch(size_of(DType::Int64) * (kBlock + 1));
    const Reg listed = nest_.variable(zero_);
    nest_.loop(zero_, count, nest_.constant(kBurst), [&](Reg first) {
      Reg burst[kBurst];
      for (int i = 0; i < kBurst; ++i) burst[i] = nest_.load(DType::Int64, 1, all_offsets, first + i);
      for (int i = 0; i < kBurst; ++i) {
        nest_.store(indices, nest_.get(listed), first + i);
        nest_.store(offsets, nest_.get(listed), burst[i]);
        // Each difference is negative where the offset lies below that bound.
        const Reg is_own = (((burst[i] - range_end_) >> 63) & 1) + ((burst[i] - range_begin_) >> 63);
        nest_.set(listed, nest_.get(listed) + is_own);
      }
    });
    const Rows rows{start, axis, indices, nest_.get(listed)};
    nest_.store(offsets, rows.count, nest_.constant(-1));
    nest_.loop(zero_ - kRowsAhead, zero_, one_, [&](Reg place) { prefetch_beyond(rows, place); });
    const Reg next = nest_.variable(zero_);
    nest_.repeat_while([&] { return nest_.get(next) < rows.count; },
                       [&] {
                         const Reg first = nest_.get(next);
                         const Reg offset = nest_.load(DType::Int64, 1, offsets, first);
                         nest_.set(next, first + 1);
                         const auto take_one = [&] {
                           prefetch_beyond(rows, first);
                           take_row(row_at(rows, first), axis + 1, offset);
                         };
                         if (!takes_runs()) return take_one();
                         const auto goes_on = [&] {
                           return equals(nest_.load(DType::Int64, 1, offsets, nest_.get(next)), offset);
                         };
                         const Reg is_run = goes_on();
                         nest_.when(nest_.apply(Prim::Not, {is_run}), take_one);
                         nest_.when(is_run, [&] {
                           nest_.repeat_while(goes_on, [&] { nest_.set(next, nest_.get(next) + 1); });
                           take_run(rows, first, nest_.get(next), offset);
                         });
                       });
  }

  // Those of a block that this task takes.
  struct Rows {
    const Point& start;
    int axis;
    Reg indices;
    Reg count;
  };

  Point row_at(const Rows& rows, Reg place) const {
    return emitter_.moved(rows.start, rows.axis, nest_.load(DType::Int64, 1, rows.indices, place));
  }

  void prefetch_beyond(const Rows& rows, Reg place) {
    const Reg ahead = place + kRowsAhead;
    nest_.when(ahead < rows.count, [&] { emitter_.prefetch_gathered_rows(row_at(rows, ahead)); });
  }

  bool takes_runs() const {
    const DType dtype = kernel_.terms[target_.term].dtype;
    return form_.row_rank == 1 && form_.rows_meet && form_.combiner != Prim::Copy && kernel_.stores.size() == 1 &&
           dtype == compute_type(dtype) && has_simple_rows();
  }

  // Neighbouring rows with one destination, as those of a bag or of sorted edges, are combined in registers.
  void take_run(const Rows& rows, Reg first, Reg end, Reg offset) {
    const int axis = rows.axis + 1;
    const Reg address = emitter_.address(target_.access);
    const Reg start = rows.start.offsets[target_.access] + offset;
    along_row(axis, {2 * kVectorsTogether, kVectorsTogether}, [&](Reg index, int lanes, Reg mask) {
      const Reg total =
          nest_.variable(nest_.load(kernel_.terms[target_.term].dtype, lanes, address, start + index, mask));
      nest_.loop(first, end, one_, [&](Reg place) {
        const Point ahead = row_at(rows, at_most(place + kRowsAhead, rows.count - 1));
        emitter_.prefetch_gathered_rows(emitter_.moved(ahead, axis, index), lanes);
        Point point = emitter_.moved(row_at(rows, place), axis, index);
        point.lanes = lanes;
        point.mask = mask;
        nest_.set(total, nest_.apply(form_.combiner, {nest_.get(total), value_at(point)}));
      });
      nest_.store(address, start + index, nest_.get(total), mask);
    });
  }

  // A simple row is first taken in steps of so many vectors.
  void along_row(int axis, std::initializer_list<int> steps,
                 const std::function<void(Reg index, int lanes, Reg mask)>& take) {
    Reg rest = zero_;
    for (const int vectors : steps) {
      if (!has_simple_rows()) break;
      const int lanes = vectors * kernel_.lanes;
      rest = nest_.whole_steps(rest, emitter_.extent(axis), lanes, [&](Reg index) { take(index, lanes, {}); });
    }
    nest_.vector_loop(rest, emitter_.extent(axis), kernel_.lanes,
                      [&](Reg index, Reg mask) { take(index, kernel_.lanes, mask); });
  }

  void take_row(Point start, int axis, Reg offset) {
    if (axis + 1 < kernel_.rank()) {
      return nest_.loop(zero_, emitter_.extent(axis), one_,
                        [&](Reg index) { take_row(emitter_.moved(start, axis, index), axis + 1, offset); });
    }
    for (int index = 0; index < std::ssize(kernel_.terms); ++index) {
      if (emitter_.is_same_in_each_lane(index)) emitter_.value(start, index);
    }
    along_row(axis, {kVectorsTogether}, [&](Reg index, int lanes, Reg mask) {
      Point point = emitter_.moved(start, axis, index);
      point.lanes = lanes;
      point.mask = mask;
      combine(point.offsets[target_.access] + offset, value_at(point), mask);
    });
  }

  // Whether a row takes so few instructions that its loop's own would show.
  bool has_simple_rows() const {
    const auto is_costly = [&](const Kernel::Term& term) {
      return term.prim == Prim::Gather ? !emitter_.is_same_in_each_lane(term.operands[0]) : term.is_heavy();
    };
    return std::ranges::none_of(kernel_.terms, is_costly) &&
           std::ranges::count(kernel_.accesses, Kernel::Step::Any, &Kernel::Access::step) == 0;
  }

  // Positions and values are computed in vectors. They are applied one by one, since two may meet.
  void take_elements(const Point& start, int axis, Reg count) {
    const DType dtype = kernel_.terms[target_.term].dtype;
    const Reg positions = nest_.scratch(size_of(DType::Int64) * kBlock);
    const Reg values = nest_.scratch(size_of(dtype) * kBlock);
    nest_.vector_loop(zero_, count, kernel_.lanes, [&](Reg index, Reg mask) {
      Point point = emitter_.moved(start, axis, index);
      point.mask = mask;
      nest_.store(positions, index, emitter_.lane_offsets(point, target_.access) + offset_at(point));
      nest_.store(values, index, value_at(point));
    });
    nest_.loop(zero_, count, one_, [&](Reg index) {
      combine(nest_.load(DType::Int64, 1, positions, index), nest_.load(dtype, 1, values, index), {});
    });
  }

  const Kernel& kernel_;
  const ScatterForm& form_ = kernel_.as<ScatterForm>();
  const Kernel::Store& target_ = kernel_.stores[0];
  Nest& nest_;
  ExpressionEmitter emitter_;
  Reg zero_ = nest_.constant(0);
  Reg one_ = nest_.constant(1);
  Reg range_begin_;
  Reg range_end_;
};

}  // namespace

void generate_scatter(const Kernel& kernel, Nest& nest) { ScatterGenerator(kernel, nest).run(); }

}  // namespace rl
