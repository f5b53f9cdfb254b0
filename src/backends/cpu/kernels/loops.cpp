// Elementwise work and reductions. Reductions that do not need each other share a pass over the row, and the last
// pass stores what varies along it, so that a softmax or a norm works on its row while that is in cache.

#include <map>

#include "backends/cpu/kernels/expression.h"
#include "backends/cpu/kernels/generate.h"
#include "graph/arithmetic.h"

namespace rl {
namespace {

class LoopGenerator {
 public:
  LoopGenerator(const Kernel& kernel, Nest& nest)
      : kernel_(kernel),
        nest_(nest),
        emitter_(kernel, nest),
        passes_(kernel.terms, [&](int64_t place) { return kernel.accesses[place].varies_inside; }) {}

  void run() {
    const int last = kernel_.outer_rank - 1;
    const Reg chunk = emitter_.setting(Kernel::kChunk);
    const Reg first_task = nest_.add(Nest::Op::TaskBegin, DType::Int64, 1);
    std::vector<Reg> extents = emitter_.extents(0, last);
    const int rows = kernel_.task_rows();
    if (rows > 1) extents.back() = (extents.back() + (rows - 1)) / rows;
    extents.push_back((emitter_.extent(last) + chunk - 1) / chunk);
    const Odometer task(extents, first_task);
    nest_.loop(first_task, nest_.add(Nest::Op::TaskEnd, DType::Int64, 1), nest_.constant(1), [&](Reg /*number*/) {
      Point start = emitter_.origin();
      for (int axis = 0; axis < last - (rows > 1); ++axis) start = emitter_.moved(start, axis, task.index(axis));
      const Reg begin = task.index(last) * chunk;
      const Reg end = at_most(begin + chunk, emitter_.extent(last));
      if (rows > 1) {
        const Reg first_row = task.index(last - 1) * rows;
        const Reg count = at_most(emitter_.extent(last - 1) - first_row, nest_.constant(rows));
        start = emitter_.moved(start, last - 1, first_row);
        if (across_.takes_strips && kernel_.inner_rank == 0) {
          nest_.loop(nest_.constant(0), count, nest_.constant(1),
                     [&](Reg row) { emitter_.prefetch_gathered_rows(emitter_.moved(start, last - 1, row)); });
        }
        across_.transposes_blocks
            ? walk_squares(start, count, begin, end)
            : walk(start, last, begin, end, [&](Point& top) {
                across_.slide > 0 ? slide(top, count, emitter_.extent(last - 1) - first_row) : strip(top, count);
              });
      } else {
        walk(start, last, take_wide_steps(start, begin, end), end, [&](Point& point) { row(point); });
      }
      task.advance();
    });
  }

 private:
  using Point = ExpressionEmitter::Point;
  using Body = std::function<void(Point&)>;

  bool along() const { return kernel_.is<AlongForm>(); }

  // Gives the place where too little is left for one.
  Reg take_wide_steps(const Point& start, Reg begin, Reg end) {
    const int lanes = kernel_.wide_lanes();
    if (lanes == kernel_.lanes || kernel_.inner_rank > 0 ||
        std::ranges::none_of(kernel_.terms, &Kernel::Term::is_function)) {
      return begin;
    }
    return nest_.whole_steps(begin, end, lanes, [&](Reg index) {
      Point point = emitter_.moved(start, kernel_.outer_rank - 1, index);
      point.lanes = lanes;
      row(point);
    });
  }

  // Each place in the window gets its address once, so that a row costs one new offset.
  void strip(Point& top, Reg rows) {
    const int axis = kernel_.outer_rank - 2;
    const auto load_inputs = [&](Point& point, bool inside, bool by_row) {
      for (int index = 0; index < std::ssize(kernel_.terms); ++index) {
        const Kernel::Term& term = kernel_.terms[index];
        if (term.prim == Prim::Input && kernel_.accesses[term.index].varies_by_row == by_row &&
            passes_.varies_inside[index] == inside) {
          emitter_.value(point, index);
        }
      }
    };
    std::vector<Point> taps;
    walk_inside(top, kernel_.outer_rank, [&](Point& point) {
      load_inputs(point, true, false);
      taps.push_back(emitter_.rebased(point));
    });
    load_inputs(top, false, false);
    const Point start = emitter_.rebased(top);
    nest_.loop(nest_.constant(0), rows, nest_.constant(1), [&](Reg index) {
      shared_.clear();
      for (const Point& tap : taps) {
        Point point = emitter_.moved(tap, axis, index);
        load_inputs(point, true, true);
        shared_.push_back(point.values);
      }
      Point point = emitter_.moved(start, axis, index);
      row(point);
    });
    shared_.clear();
  }

  // A block that would pass the last of the rows that are `left` starts earlier, and stores only what is new.
  void slide(const Point& top, Reg rows, Reg left) {
    const int axis = kernel_.outer_rank - 2;
    const auto term = static_cast<int>(std::ranges::find_if(kernel_.terms, is_reduction, &Kernel::Term::prim) -
                                       kernel_.terms.begin());
    const DType dtype = kernel_.terms[term].dtype;
    const Reg totals = nest_.scratch(size_of(dtype) * kernel_.lanes * AcrossForm::kSlidingRows);
    const Point corner = emitter_.rebased(top);
    nest_.loop(nest_.constant(0), rows, nest_.constant(AcrossForm::kSlidingRows), [&](Reg first) {
      const Reg start = at_most(first, left - AcrossForm::kSlidingRows);
      const std::vector<Reg> block = reduce_block(emitter_.moved(corner, axis, start), term);
      for (int row = 0; row < AcrossForm::kSlidingRows; ++row) {
        nest_.store(totals, nest_.constant(row * kernel_.lanes), nest_.get(block[row]));
      }
      nest_.loop(first, start + AcrossForm::kSlidingRows, nest_.constant(1), [&](Reg row) {
        Point point = emitter_.moved(corner, axis, row);
        point.values[term] = nest_.load(dtype, kernel_.lanes, totals, (row - start) * kernel_.lanes);
        emitter_.store_all(point);
      });
    });
  }

  std::vector<Reg> reduce_block(const Point& top, int term) {
    const std::array<int, 3>& factors = kernel_.terms[kernel_.terms[term].operands[0]].operands;
    std::vector<Reg> totals(AcrossForm::kSlidingRows);
    for (Reg& total : totals) total = nest_.variable(identity(kernel_.terms[term], kernel_.lanes));
    nest_.loop(nest_.constant(0), nest_.constant(across_.window), nest_.constant(1), [&](Reg line) {
      const Point start = emitter_.rebased(emitter_.moved(top, kernel_.outer_rank, line));
      const auto load = [&](int factor, int place) {
        Point point = emitter_.moved(start, kernel_.outer_rank + 1, nest_.constant(place));
        return emitter_.value(point, factor);
      };
      std::vector<Reg> weights(across_.window);
      for (int tap = 0; tap < across_.window; ++tap) weights[tap] = load(factors[1], tap);
      for (int place = 0; place < (AcrossForm::kSlidingRows - 1) * across_.slide + across_.window; ++place) {
        const Reg element = load(factors[0], place);
        for (int row = 0; row < AcrossForm::kSlidingRows; ++row) {
          const int tap = place - row * across_.slide;
          if (tap < 0 || tap >= across_.window) continue;
          Point point = start;
          point.values[factors[0]] = element;
          point.values[factors[1]] = weights[tap];
          visit(point, {{{term, totals[row]}}, {}, {}});
        }
      }
    });
    return totals;
  }

  void walk_squares(const Point& top, Reg rows, Reg begin, Reg end) {
    const int last = kernel_.outer_rank - 1;
    const int lanes = kernel_.lanes;
    const Reg row_mask = nest_.lane_index(DType::Int32, lanes) < convert(rows, DType::Int32);
    nest_.vector_loop(begin, end, lanes, [&](Reg column, Reg mask) {
      std::vector<std::pair<size_t, Reg>> squares;
      for (size_t index = 0; index < kernel_.terms.size(); ++index) {
        const Kernel::Term& term = kernel_.terms[index];
        const auto access = static_cast<int>(term.index);
        if (term.prim != Prim::Input || kernel_.accesses[access].step != Kernel::Step::Any) continue;
        std::vector<Reg> lines(lanes);
        for (int lane = 0; lane < lanes; ++lane) {
          const Reg place = mask ? at_most(column + lane, end - 1) : column + lane;
          lines[lane] = nest_.load(term.dtype, lanes, emitter_.address(access),
                                   top.offsets[access] + place * emitter_.stride(access, last), row_mask);
        }
        lines = nest_.transpose(lines);
        const Reg square = squares.emplace_back(index, nest_.scratch(size_of(term.dtype) * lanes * lanes)).second;
        for (int lane = 0; lane < lanes; ++lane) nest_.store(square, nest_.constant(lane * lanes), lines[lane]);
      }
      const Point corner = emitter_.moved(top, last, column);
      nest_.loop(nest_.constant(0), rows, nest_.constant(1), [&](Reg row) {
        Point point = emitter_.moved(corner, last - 1, row);
        point.mask = mask;
        for (const auto& [term, square] : squares) {
          point.values[term] = nest_.load(kernel_.terms[term].dtype, lanes, square, row * lanes);
        }
        emitter_.store_all(point);
      });
    });
  }

  void walk(const Point& from, int axis, Reg begin, Reg end, const Body& body) {
    const auto visit = [&](Reg index, Reg mask) {
      Point point = emitter_.moved(from, axis, index);
      if (mask) point.mask = mask;
      place_ = index;
      body(point);
    };
    if (axis == (along() ? kernel_.rank() : kernel_.outer_rank) - 1) {
      nest_.vector_loop(begin, end, kernel_.lanes, visit);
    } else {
      nest_.loop(begin, end, nest_.constant(1), [&](Reg index) { visit(index, {}); });
    }
  }

  void walk_inside(Point& from, int axis, const Body& body) {
    if (axis == kernel_.rank()) {
      body(from);
    } else if (across_.window > 0 && (across_.unrolls_rows || axis == kernel_.rank() - 1)) {
      for (int index = 0; index < across_.window; ++index) {
        Point point = emitter_.moved(from, axis, nest_.constant(index));
        walk_inside(point, axis + 1, body);
      }
    } else {
      walk(from, axis, nest_.constant(0), emitter_.extent(axis),
           [&](Point& point) { walk_inside(point, axis + 1, body); });
    }
  }

  Reg identity(const Kernel::Term& term, int lanes) const {
    return nest_.constant(identity_of(term.prim, term.dtype), term.dtype, lanes);
  }

  void keep_heavy_terms(const Point& point, const std::map<int, Reg>& kept_before) {
    constexpr size_t kMostKept = 2;
    for (int index = 0; index < std::ssize(kernel_.terms); ++index) {
      const Reg value = point.values[index];
      if (!value || value.lanes() == 1 || !kernel_.terms[index].is_heavy() || kept_before.contains(index)) continue;
      if (!kept_.contains(index) && kept_.size() < kMostKept) {
        kept_[index] = nest_.scratch(size_of(value.dtype()) * AlongForm::kMaxKeptRow);
      }
      if (kept_.contains(index)) nest_.store(kept_[index], place_, value);
    }
  }

  struct Pass {
    std::vector<std::pair<int, Reg>> totals;  // each reduction's term, and its variable
    std::map<int, Reg> kept_before;
    const std::vector<Kernel::Store>& stores;
  };

  std::vector<std::pair<int, Reg>> new_totals(int pass_number, int lanes) {
    std::vector<std::pair<int, Reg>> totals;
    for (int term = 0; term < std::ssize(kernel_.terms); ++term) {
      if (is_reduction(kernel_.terms[term].prim) && passes_.passes_before[term] == pass_number) {
        totals.emplace_back(term, nest_.variable(identity(kernel_.terms[term], lanes)));
      }
    }
    return totals;
  }

  void visit(Point& point, const Pass& pass) {
    for (const auto& [term, line] : pass.kept_before) {
      point.values[term] = nest_.load(kernel_.terms[term].dtype, point.lanes, line, place_);
    }
    for (const auto& [index, total] : pass.totals) {
      const Kernel::Term& term = kernel_.terms[index];
      const Kernel::Term& source = kernel_.terms[term.operands[0]];
      if (term.prim == Prim::ReduceSum && source.prim == Prim::Mul && is_floating(term.dtype) &&
          !(along() && point.mask)) {
        const Reg left = emitter_.value(point, source.operands[0]);
        nest_.set(total, fma(left, emitter_.value(point, source.operands[1]), nest_.get(total)));
        continue;
      }
      Reg element = emitter_.value(point, term.operands[0]);
      if (along() && point.mask) element = choose(point.mask, element, identity(term, point.lanes));
      nest_.set(total, nest_.apply(term.combiner(), {nest_.get(total), element}));
    }
    for (const Kernel::Store& store : pass.stores) emitter_.value(point, store.term);
    for (const Kernel::Store& store : pass.stores) emitter_.store(point, store);
    if (along() && kernel_.as<AlongForm>().keeps_rows && pass.stores.empty()) keep_heavy_terms(point, pass.kept_before);
  }

  // The start of a row goes in wide steps, whose totals the rest of it takes over.
  void walk_widely(Point& row, int number, const Pass& pass) {
    const int axis = kernel_.outer_rank;
    const int lanes = kernel_.wide_lanes();
    const Pass wide{new_totals(number, lanes), pass.kept_before, pass.stores};
    const Reg rest = nest_.whole_steps(nest_.constant(0), emitter_.extent(axis), lanes, [&](Reg index) {
      Point point = emitter_.moved(row, axis, place_ = index);
      point.lanes = lanes;
      visit(point, wide);
    });
    for (size_t i = 0; i < wide.totals.size(); ++i) {
      const auto& [term, total] = wide.totals[i];
      nest_.set(pass.totals[i].second, nest_.fold(kernel_.terms[term].combiner(), nest_.get(total), kernel_.lanes));
    }
    walk(row, axis, rest, emitter_.extent(axis), [&](Point& point) { visit(point, pass); });
  }

  // As in PyTorch, a running total of float32 is kept in float64.
  void start_scans(Point& row) {
    row.running_totals.clear();
    for (const Kernel::Term& term : kernel_.terms) {
      Reg& total = row.running_totals.emplace_back();
      if (term.prim != Prim::Scan) continue;
      const DType dtype = is_floating(term.dtype) ? DType::Float64 : term.dtype;
      const Scalar start = identity_of(static_cast<Prim>(term.index), dtype);
      total = nest_.variable(nest_.constant(start, dtype, along() ? 1 : kernel_.lanes));
    }
  }

  void take_pass(Point& row, int number, const std::vector<Kernel::Store>& stores) {
    const Pass pass{new_totals(number, kernel_.lanes), kept_, stores};
    if (kernel_.scans()) start_scans(row);
    if (along() && kernel_.inner_rank == 1 && !pass.totals.empty() && kernel_.wide_lanes() > kernel_.lanes) {
      walk_widely(row, number, pass);
    } else {
      size_t tap = 0;
      walk_inside(row, kernel_.outer_rank, [&](Point& point) {
        for (size_t term = 0; !shared_.empty() && term < point.values.size(); ++term) {
          if (shared_[tap][term]) point.values[term] = shared_[tap][term];
        }
        ++tap;
        visit(point, pass);
      });
    }
    for (const auto& [term, total] : pass.totals) {
      row.values[term] = along() ? nest_.fold(kernel_.terms[term].combiner(), nest_.get(total)) : nest_.get(total);
    }
  }

  // An element is loaded for the last time before it is stored, since a kernel may write the elements that it reads.
  void row(Point& point) {
    std::vector<Kernel::Store> inside;
    std::vector<Kernel::Store> outside;
    int passes = std::ranges::max(passes_.passes_before);
    for (const Kernel::Store& store : kernel_.stores) {
      const bool varies = kernel_.accesses[store.access].varies_inside;
      (varies ? inside : outside).push_back(store);
      if (varies) passes = std::max(passes, passes_.passes_before[store.term] + 1);
    }
    for (int number = 0; number <= passes; ++number) {
      if (number > 0) take_pass(point, number, number == passes ? inside : std::vector<Kernel::Store>());
      for (int term = 0; term < std::ssize(kernel_.terms); ++term) {
        if (!passes_.varies_inside[term] && passes_.passes_before[term] == number) emitter_.value(point, term);
      }
    }
    for (const Kernel::Store& store : outside) emitter_.store(point, store);
  }

  const Kernel& kernel_;
  AcrossForm across_ = along() ? AcrossForm() : kernel_.as<AcrossForm>();
  Nest& nest_;
  ExpressionEmitter emitter_;
  std::vector<std::vector<Reg>> shared_;  // what a strip has loaded, for each place in the window
  Reg place_;                             // on the innermost axis so far
  std::map<int, Reg> kept_;               // a row of each of these terms
  RowPasses passes_;
};

}  // namespace

void generate_loops(const Kernel& kernel, Nest& nest) { LoopGenerator(kernel, nest).run(); }

}  // namespace rl
