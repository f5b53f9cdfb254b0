// Elementwise work and reductions. Each reduction is one pass over the row, and a last pass stores what varies along
// it, so that a softmax or a norm works on its row while that is in cache.

#include "graph/arithmetic.h"
#include "kernels/expression.h"
#include "kernels/generate.h"

namespace rl {
namespace {

class LoopGenerator {
 public:
  LoopGenerator(const Kernel& kernel, Nest& nest) : kernel_(kernel), nest_(nest), emitter_(kernel, nest) {
    for (const Kernel::Term& term : kernel.terms) {
      const bool accesses = term.prim == Prim::Input || term.prim == Prim::Gather || term.prim == Prim::Iota;
      const bool inherits = !is_reduction(term.prim) && std::ranges::any_of(term.operands, [&](int operand) {
        return operand >= 0 && varies_inside_[operand];
      });
      varies_inside_.push_back(inherits || (accesses && kernel.accesses[term.index].varies_inside));
    }
  }

  void run() {
    const int last = kernel_.outer_rank - 1;
    const Reg chunk = emitter_.setting(Kernel::kChunk);
    const Reg first_task = nest_.add(Nest::Op::TaskBegin, DType::Int64, 1);
    std::vector<Reg> extents = emitter_.extents(0, last);
    extents.push_back((emitter_.extent(last) + chunk - 1) / chunk);
    const Odometer task(extents, first_task);
    nest_.loop(first_task, nest_.add(Nest::Op::TaskEnd, DType::Int64, 1), nest_.constant(1), [&](Reg /*number*/) {
      Point start = emitter_.origin();
      for (int axis = 0; axis < last; ++axis) start = emitter_.moved(start, axis, task.index(axis));
      const Reg begin = task.index(last) * chunk;
      walk(start, last, begin, at_most(begin + chunk, emitter_.extent(last)), [&](Point& point) { row(point); });
      task.advance();
    });
  }

 private:
  using Point = ExpressionEmitter::Point;
  using Body = std::function<void(Point&)>;

  bool along() const { return kernel_.form == Kernel::Form::Along; }

  void walk(const Point& from, int axis, Reg begin, Reg end, const Body& body) {
    const auto visit = [&](Reg index, Reg mask) {
      Point point = emitter_.moved(from, axis, index);
      if (mask) point.mask = mask;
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
    } else {
      walk(from, axis, nest_.constant(0), emitter_.extent(axis),
           [&](Point& point) { walk_inside(point, axis + 1, body); });
    }
  }

  Reg reduce(Point& row, const Kernel::Term& term) {
    Prim combiner = combiner_of(term.prim);
    if (term.dtype == DType::Bool) combiner = combiner == Prim::Max ? Prim::Or : Prim::And;
    const Reg identity = nest_.constant(identity_of(term.prim, term.dtype), term.dtype, kernel_.lanes);
    const Reg total = nest_.variable(identity);
    walk_inside(row, kernel_.outer_rank, [&](Point& point) {
      const Reg element = emitter_.value(point, term.operands[0]);
      nest_.set(total,
                nest_.apply(combiner, {nest_.get(total),
                                       along() && point.mask ? choose(point.mask, element, identity) : element}));
    });
    return along() ? nest_.fold(combiner, nest_.get(total)) : nest_.get(total);
  }

  // Every load comes before any store, since a kernel may write the elements that it reads.
  void row(Point& point) {
    for (int term = 0; term < std::ssize(kernel_.terms); ++term) {
      if (is_reduction(kernel_.terms[term].prim)) point.values[term] = reduce(point, kernel_.terms[term]);
      if (!varies_inside_[term]) emitter_.value(point, term);
    }
    std::vector<Kernel::Store> inside;
    std::vector<Kernel::Store> outside;
    for (const Kernel::Store& store : kernel_.stores) {
      (kernel_.accesses[store.access].varies_inside ? inside : outside).push_back(store);
    }
    if (!inside.empty()) {
      walk_inside(point, kernel_.outer_rank, [&](Point& element) {
        for (const Kernel::Store& store : inside) emitter_.value(element, store.term);
        for (const Kernel::Store& store : inside) emitter_.store(element, store);
      });
    }
    for (const Kernel::Store& store : outside) emitter_.store(point, store);
  }

  const Kernel& kernel_;
  Nest& nest_;
  ExpressionEmitter emitter_;
  std::vector<bool> varies_inside_;  // of each term
};

}  // namespace

void generate_loops(const Kernel& kernel, Nest& nest) { LoopGenerator(kernel, nest).run(); }

}  // namespace rl
