#include "backends/cpu/kernels/expression.h"

#include "nest/vector_math.h"

namespace rl {

ExpressionEmitter::ExpressionEmitter(const Kernel& kernel, Nest& nest)
    : kernel_(kernel),
      nest_(nest),
      vector_axis_(kernel.runs_along_inside() ? kernel.rank() - 1 : kernel.outer_rank - 1),
      element_sizes_(kernel.accesses.size()),
      invariants_(kernel.terms.size()) {
  for (const auto& [term, access] : kernel.stores) element_sizes_[access] = size_of(kernel.terms[term].dtype);
  for (int i = 0; i < kernel.scalar_argument(0); ++i) arguments_.push_back(nest.argument(i));
  for (size_t i = 0; i < kernel.terms.size(); ++i) {
    const Kernel::Term& term = kernel.terms[i];
    if (term.prim == Prim::Input) element_sizes_[term.index] = size_of(term.dtype);
    if (term.prim == Prim::Literal) invariants_[i] = nest.add(Nest::Op::Constant, term.dtype, 1, {}, term.index);
    if (term.prim == Prim::Scalar) {
      invariants_[i] =
          nest.add(Nest::Op::Argument, term.dtype, 1, {}, kernel.scalar_argument(static_cast<int>(term.index)));
    }
  }
}

std::vector<Reg> ExpressionEmitter::extents(int first_axis, int end_axis) const {
  return {arguments_.begin() + Kernel::extent_argument(first_axis),
          arguments_.begin() + Kernel::extent_argument(end_axis)};
}

ExpressionEmitter::Point ExpressionEmitter::origin() const {
  std::vector<Reg> addresses(kernel_.accesses.size());
  for (int access = 0; access < std::ssize(addresses); ++access) addresses[access] = address(access);
  return {addresses, std::vector(kernel_.accesses.size(), nest_.constant(0)), {}, invariants_, false, kernel_.lanes};
}

ExpressionEmitter::Point ExpressionEmitter::moved(Point point, int axis, Reg index) const {
  for (int access = 0; access < std::ssize(kernel_.accesses); ++access) {
    const auto [step, varies_inside, varies_by_row, short_step] = kernel_.accesses[access];
    const bool known = axis == vector_axis_ && step != Kernel::Step::Any;
    if ((known && step == Kernel::Step::Zero) || (axis >= kernel_.outer_rank && !varies_inside)) continue;
    point.offsets[access] = point.offsets[access] + (known ? index : index * stride(access, axis));
  }
  point.in_vectors |= axis == vector_axis_;
  return point;
}

ExpressionEmitter::Point ExpressionEmitter::rebased(Point point) const {
  for (size_t access = 0; access < element_sizes_.size(); ++access) {
    if (element_sizes_[access] == 0) continue;
    point.addresses[access] = point.addresses[access] + point.offsets[access] * element_sizes_[access];
    point.offsets[access] = nest_.constant(0);
  }
  return point;
}

Reg ExpressionEmitter::lane_offsets(const Point& point, int access) const {
  return point.offsets[access] + nest_.lane_index(DType::Int64, point.lanes) * stride(access, vector_axis_);
}

// It takes many instructions, so it is for kernels with few such accesses.
bool ExpressionEmitter::goes_by_lanes(const Point& point, DType dtype) const {
  constexpr int64_t kMostAccesses = 5;
  return !point.mask && dtype != DType::Bool &&
         std::ranges::count(kernel_.accesses, Kernel::Step::Any, &Kernel::Access::step) <= kMostAccesses &&
         std::ranges::count(kernel_.terms, Prim::Gather, &Kernel::Term::prim) <= 2 * kMostAccesses;
}

Reg ExpressionEmitter::load(const Point& point, const Kernel::Term& term, Reg extra) const {
  const auto access = static_cast<int>(term.index);
  const Kernel::Step step = kernel_.accesses[access].step;
  const auto load_at = [&](int lanes, Reg offset) {
    return nest_.load(term.dtype, lanes, point.addresses[access], point.offsets[access] + offset);
  };
  const int lanes = point.lanes;
  if (const int short_step = kernel_.accesses[access].short_step; short_step != 0 && !extra && !point.mask) {
    // The second vector ends with the last element that is wanted, since there may be none after it.
    if (short_step == 2) {
      return nest_.add(Nest::Op::Alternate, term.dtype, lanes,
                       {load_at(lanes, nest_.constant(0)), load_at(lanes, nest_.constant(lanes - 1))});
    }
    return nest_.add(Nest::Op::Reverse, term.dtype, lanes, {load_at(lanes, nest_.constant(1 - lanes))});
  }
  if (extra && extra.lanes() > 1 && step == Kernel::Step::Zero && goes_by_lanes(point, term.dtype)) {
    Reg vector = nest_.constant(0, term.dtype, lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      const Reg element = load_at(1, nest_.add(Nest::Op::Lane, DType::Int64, 1, {extra}, lane));
      vector = nest_.add(Nest::Op::SetLane, term.dtype, lanes, {vector, element}, lane);
    }
    return vector;
  }
  if (step == Kernel::Step::Any && !extra && goes_by_lanes(point, term.dtype)) {
    return nest_.load_strided(term.dtype, point.lanes, point.addresses[access], point.offsets[access],
                              stride(access, vector_axis_));
  }
  const bool gathers = step == Kernel::Step::Any || (extra && extra.lanes() > 1);
  Reg offset = gathers ? lane_offsets(point, access) : point.offsets[access];
  if (extra) offset = offset + extra;
  return nest_.load(term.dtype, gathers || step == Kernel::Step::Unit ? point.lanes : 1, point.addresses[access],
                    offset, point.mask);
}

// Elements are taken strictly in order, so that a running sum of numbers that are not negative never falls.
Reg ExpressionEmitter::scan(const Point& point, const Kernel::Term& term, Reg elements, Reg total) const {
  const auto take = [&](Reg element) {
    nest_.set(total, nest_.apply(combiner_of(static_cast<Prim>(term.index)), {nest_.get(total), element}));
    return nest_.get(total);
  };
  elements = convert(elements, total.dtype());
  if (total.lanes() > 1) return convert(take(elements), term.dtype);
  const Reg line = nest_.scratch(size_of(total.dtype()) * point.lanes);
  nest_.store(line, nest_.constant(0), nest_.splat(elements, point.lanes));
  Reg totals = nest_.constant(0, total.dtype(), point.lanes);
  for (int lane = 0; lane < point.lanes; ++lane) {
    const Reg next = take(nest_.load(total.dtype(), 1, line, nest_.constant(lane)));
    totals = nest_.add(Nest::Op::SetLane, total.dtype(), point.lanes, {totals, next}, lane);
  }
  return convert(totals, term.dtype);
}

Reg ExpressionEmitter::value(Point& point, int term_index) const {
  if (point.values[term_index]) return point.values[term_index];
  const Kernel::Term& term = kernel_.terms[term_index];
  Reg operands[3];
  for (int i = 0; i < 3 && term.operands[i] >= 0; ++i) operands[i] = value(point, term.operands[i]);
  const auto [a, b, c] = operands;
  const auto access = static_cast<int>(term.index);
  const Reg library = setting(Kernel::kLibrary);
  Reg& result = point.values[term_index];
  switch (term.prim) {
    case Prim::Input: return result = load(point, term, {});
    case Prim::Gather: return result = load(point, term, at_most(at_least(a, a.like(0)), b));
    case Prim::Scan: return result = scan(point, term, a, point.running_totals[term_index]);
    case Prim::Iota:
      return result =
                 address(access) + (kernel_.accesses[access].step == Kernel::Step::Zero ? point.offsets[access]
                                                                                        : lane_offsets(point, access));
    case Prim::Max:
    case Prim::Min:
      // A Scalar is never NaN.
      if (is_floating(term.dtype) && kernel_.terms[term.operands[1]].prim == Prim::Scalar) {
        const Reg bound = nest_.splat(b, a.lanes());
        return result = term.prim == Prim::Max ? at_least(a, bound) : at_most(a, bound);
      }
      [[fallthrough]];
    default:
      if (c) return result = emit_primitive(term.prim, term.dtype, {a, b, c}, library);
      return result = b ? emit_primitive(term.prim, term.dtype, {a, b}, library)
                        : emit_primitive(term.prim, term.dtype, {a}, library);
  }
}

void ExpressionEmitter::prefetch(const Point& point, int access, int count) const {
  const int64_t size = element_sizes_[access];
  for (int64_t bytes = 0; bytes < count * size; bytes += Kernel::kCacheLine) {
    nest_.add(Nest::Op::Prefetch, DType::Int64, 1, {point.addresses[access] + point.offsets[access] * size + bytes});
  }
}

void ExpressionEmitter::prefetch_gathered_rows(Point point, int count) const {
  constexpr int64_t kMostBytes = 512;
  for (const Kernel::Term& term : kernel_.terms) {
    if (term.prim != Prim::Gather || kernel_.accesses[term.index].step != Kernel::Step::Unit) continue;
    if (!is_same_in_each_lane(term.operands[0])) continue;
    const int64_t size = size_of(term.dtype);
    const Reg start = point.addresses[term.index] + (point.offsets[term.index] + value(point, term.operands[0])) * size;
    const auto fetch = [&](Reg line) { nest_.add(Nest::Op::Prefetch, DType::Int64, 1, {line}); };
    for (int64_t bytes = 0; bytes < count * size; bytes += Kernel::kCacheLine) fetch(start + bytes);
    if (count > 0) continue;
    const Reg bytes = at_most(extent(vector_axis_) * size, nest_.constant(kMostBytes));
    nest_.loop(start, start + bytes, nest_.constant(Kernel::kCacheLine), fetch);
  }
}

bool ExpressionEmitter::is_same_in_each_lane(int index) const {
  const Kernel::Term& term = kernel_.terms[index];
  return (!term.has_place() || kernel_.accesses[term.index].step == Kernel::Step::Zero) &&
         std::ranges::all_of(term.operands, [&](int operand) { return operand < 0 || is_same_in_each_lane(operand); });
}

void ExpressionEmitter::store(Point& point, const Kernel::Store& store) const {
  const Reg result = nest_.splat(value(point, store.term), point.in_vectors ? point.lanes : 1);
  const bool scatters = kernel_.accesses[store.access].step == Kernel::Step::Any;
  if (scatters && point.in_vectors && goes_by_lanes(point, result.dtype())) {
    return nest_.store_strided(point.addresses[store.access], point.offsets[store.access],
                               stride(store.access, vector_axis_), result);
  }
  nest_.store(point.addresses[store.access], scatters ? lane_offsets(point, store.access) : point.offsets[store.access],
              result, point.mask);
}

void ExpressionEmitter::store_all(Point& point) const {
  for (const Kernel::Store& each : kernel_.stores) value(point, each.term);
  for (const Kernel::Store& each : kernel_.stores) store(point, each);
}

}  // namespace rl
