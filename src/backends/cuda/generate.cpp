// The loops of a GPU's kernels. A thread of a softmax with teams of 32, for example, runs:
//
//   row, member = its place in the grid
//   pass 1:  for i = member, member + 32, ...:  peak = max(peak, x[row, i]);         join the team's peaks
//   pass 2:  the same places:                   total += exp(x[row, i] - peak);      join the team's totals
//   pass 3:  the same places:                   y[row, i] = exp(x[row, i] - peak) / total
//
// A short row is loaded once, and stays in registers. Joining takes shuffles within a warp, and shared memory between
// warps. Its order is fixed, so the same inputs give the same bits.
#include "backends/cuda/generate.h"

#include <map>

#include "backends/cuda/points.h"
#include "backends/cuda/words.h"
#include "graph/arithmetic.h"

namespace rl::cuda {
namespace {

using Op = Nest::Op;

class Generator {
 public:
  Generator(const Kernel& kernel, Nest& nest)
      : kernel_(kernel),
        nest_(nest),
        emitter_(kernel, nest),
        passes_(kernel.terms, [&](int64_t place) { return kernel.varies_inside(place); }) {}

  std::vector<int> run() {
    nest_.block_size = kernel_.block_size;
    const int span = loops_.team * loops_.team_stride;
    member_ = (thread_ / loops_.team_stride) & (loops_.team - 1);
    const Reg in_block = thread_ / span * loops_.team_stride + (thread_ & (loops_.team_stride - 1));
    const Reg block = as_index(nest_.add(Op::BlockIndex, DType::Int32, 1));
    const Reg row = block * (kernel_.block_size / loops_.team) + as_index(in_block);
    const Reg rows = count(Kernel::kRowCount);
    if (loops_.has_tail) {
      take_with_tail(row, rows);
    } else if (loops_.team == 1) {
      nest_.when(row < rows, [&] { take_row(row, {}); });
    } else {
      take_row(row, row < rows);
    }
    return emitter_.used_arguments();
  }

 private:
  using Stores = std::vector<Expression::Store>;

  Reg as_index(Reg value) const { return convert(value, emitter_.index_type()); }
  Reg count(Kernel::Count which) { return emitter_.argument(which, emitter_.index_type()); }

  void take_with_tail(Reg row, Reg elements) {
    const auto take = [&](Reg position, int lanes) {
      Point point = emitter_.moved(emitter_.origin(), 0, 1, position, lanes);
      emitter_.store_all(point, kernel_.stores);
    };
    const Reg first = row * loops_.lanes;
    const Reg is_short = elements < first + loops_.lanes;
    nest_.when(nest_.apply(Prim::Not, {is_short}), [&] { take(row, loops_.lanes); });
    nest_.when(is_short, [&] { nest_.loop(first, elements, first.like(1), [&](Reg index) { take(index, 1); }); });
  }

  void take_row(Reg index, Reg is_active) {
    Point row = emitter_.moved(emitter_.origin(), 0, loops_.outer_rank, index, loops_.lanes);
    row.mask = is_active;
    if (loops_.inner_rank == 0) return emitter_.store_all(row, kernel_.stores);
    Stores inside;
    Stores outside;
    int passes = std::ranges::max(passes_.passes_before);
    for (const Expression::Store& store : kernel_.stores) {
      const bool varies = kernel_.scatters() || kernel_.varies_inside(store.access);
      (varies ? inside : outside).push_back(store);
      if (varies) passes = std::max(passes, passes_.passes_before[store.term] + 1);
    }
    for (int number = 0; number <= passes; ++number) {
      if (number > 0) take_pass(row, number, number == passes ? inside : Stores());
      for (int term = 0; term < std::ssize(kernel_.terms); ++term) {
        if (!passes_.varies_inside[term] && passes_.passes_before[term] == number) emitter_.values(row, term);
      }
    }
    if (loops_.team > 1 && !outside.empty()) {
      // The other members may have yet to load what the first is about to overwrite.
      barrier();
      row.mask = is_active & equals(member_, 0);
    }
    emitter_.store_all(row, outside);
  }

  void take_pass(Point& row, int number, const Stores& stores) {
    std::map<int, Reg> totals;
    for (int index = 0; index < std::ssize(kernel_.terms); ++index) {
      const Term& term = kernel_.terms[index];
      if (term.prim == Prim::Scan || (is_reduction(term.prim) && passes_.passes_before[index] == number)) {
        totals[index] = nest_.variable(identity(term));
      }
    }
    std::vector<int> needed;
    for (const auto& [index, total] : totals) needed.push_back(kernel_.terms[index].operands[0]);
    for (const Expression::Store& store : stores) needed.push_back(store.term);
    walk(row, [&](std::span<Point> points) {
      emitter_.load_for(points, needed);
      for (Point& point : points) {
        point.scan = [&](int term, Reg element) {
          return scan(kernel_.terms[term], element, totals[term], point.mask);
        };
      }
      for (const auto& [index, total] : totals) {
        const Term& term = kernel_.terms[index];
        if (term.prim != Prim::Scan) {
          nest_.set(total, nest_.apply(term.combiner(), {nest_.get(total), fold(points, term)}));
        }
      }
      for (Point& point : points) emitter_.store_all(point, stores);
    });
    for (const auto& [index, total] : totals) {
      const Term& term = kernel_.terms[index];
      if (term.prim != Prim::Scan) row.values[index] = {join_team(term.combiner(), nest_.get(total))};
    }
  }

  // The elements of one round are joined among themselves first, which keeps a long sum accurate.
  Reg fold(std::span<Point> points, const Term& term) {
    Reg total;
    for (Point& point : points) {
      const Lanes elements = emitter_.values(point, term.operands[0]);
      Reg part = elements[0];
      for (int lane = 1; lane < point.lanes; ++lane) {
        part = nest_.apply(term.combiner(), {part, lane_of(elements, lane)});
      }
      if (point.mask) part = choose(point.mask, part, identity(term));
      total = total ? nest_.apply(term.combiner(), {total, part}) : part;
    }
    return total;
  }

  // A scan's shuffles need the whole warp in every round. Otherwise a thread stops when it has run out of places.
  void walk(const Point& row, const std::function<void(std::span<Point>)>& body) {
    const bool keeps_step = kernel_.scans() && loops_.team > 1;
    const Reg length = count(Kernel::kInnerCount);
    const Reg first = as_index(member_);
    const Reg end = row.mask ? choose(row.mask, length, length.like(0)) : length;
    const auto points_from = [&](Reg start, bool has_first) {
      std::vector<Point> points;
      for (int64_t step = 0; step < loops_.steps; ++step) {
        const Reg index = start + step * loops_.team;
        points.push_back(emitter_.moved(row, loops_.outer_rank, kernel_.rank(), index, loops_.lanes));
        points.back().mask = step == 0 && has_first ? Reg() : index < end;
      }
      return points;
    };
    if (loops_.is_resident) {
      if (resident_.empty()) resident_ = points_from(first, false);
      for (Point& point : resident_) {
        for (size_t term = 0; term < row.values.size(); ++term) {
          if (!row.values[term].empty()) point.values[term] = row.values[term];
        }
      }
      return body(resident_);
    }
    nest_.loop(keeps_step ? first.like(0) : first, keeps_step ? length : end, first.like(loops_.team * loops_.steps),
               [&](Reg index) {
                 std::vector<Point> points = points_from(keeps_step ? index + first : index, !keeps_step);
                 body(points);
               });
  }

  // As on the CPU, a running total of floats is kept in float64.
  Reg identity(const Term& term) const {
    const bool scans = term.prim == Prim::Scan;
    const DType dtype = scans && is_floating(term.dtype) ? DType::Float64 : term.dtype;
    return nest_.constant(identity_of(scans ? static_cast<Prim>(term.index) : term.prim, dtype), dtype);
  }

  // By Hillis and Steele's method within the team.
  Reg scan(const Term& term, Reg element, Reg total, Reg mask) {
    Reg value = convert(element, total.dtype());
    if (mask) value = choose(mask, value, identity(term));
    for (int distance = 1; distance < loops_.team; distance *= 2) {
      const Reg earlier = shuffle(value, thread_ - distance);
      value = choose(member_ < distance, value, nest_.apply(term.combiner(), {earlier, value}));
    }
    value = nest_.apply(term.combiner(), {nest_.get(total), value});
    nest_.set(total, loops_.team > 1 ? shuffle(value, thread_ | (loops_.team - 1)) : value);
    return convert(value, term.dtype);
  }

  void barrier() { nest_.add(Op::Barrier, DType::Int32, 1); }

  // The value that another thread of the warp has.
  Reg shuffle(Reg value, Reg thread) {
    const auto take = [&](Reg word) {
      return nest_.add(Op::Shuffle, DType::Int32, 1, {convert(word, DType::Int32), thread & (kWarp - 1)});
    };
    const Reg word = to_word(value);
    if (word.dtype() == DType::Int32) return from_word(take(word), value.dtype());
    const Reg low = convert(take(word), DType::Int64) & int64_t{0xFFFFFFFF};
    return from_word(low | convert(take(word >> 32), DType::Int64) << 32, value.dtype());
  }

  // Every member gets the result.
  Reg join_team(Prim combiner, Reg value) {
    const int span = loops_.team * loops_.team_stride;
    for (int distance = loops_.team_stride; distance < std::min(span, kWarp); distance *= 2) {
      value = nest_.apply(combiner, {value, shuffle(value, nest_.apply(Prim::Xor, {thread_, thread_.like(distance)}))});
    }
    if (span <= kWarp) return value;
    const Reg word = to_word(value);
    nest_.add(Op::StoreShared, word.dtype(), 1, {thread_, word});
    barrier();
    const Reg first = thread_ & (-span | (kWarp - 1));
    for (int offset = 0; offset < span; offset += kWarp) {
      const Reg part = from_word(nest_.add(Op::LoadShared, word.dtype(), 1, {first + offset}), value.dtype());
      value = offset == 0 ? part : nest_.apply(combiner, {value, part});
    }
    barrier();
    return value;
  }

  const Kernel& kernel_;
  const Kernel::Loops& loops_ = kernel_.loops;
  Nest& nest_;
  PointEmitter emitter_;
  RowPasses passes_;
  Reg thread_ = nest_.add(Op::ThreadIndex, DType::Int32, 1);
  Reg member_;  // its number within its team
  std::vector<Point> resident_;
};

}  // namespace

std::vector<int> generate(const Kernel& kernel, Nest& nest) { return Generator(kernel, nest).run(); }

}  // namespace rl::cuda
