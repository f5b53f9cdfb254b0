#include "backends/cuda/points.h"

#include "backends/cuda/words.h"
#include "nest/vector_math.h"

namespace rl::cuda {
namespace {

using Op = Nest::Op;
using Step = Kernel::Step;

// How the lanes of a vector lie in the words that are loaded and stored.
struct Packing {
  Packing(DType dtype, int lanes)
      : bits(8 * static_cast<int>(size_of(dtype))),
        word(bits == 64           ? DType::Int64
             : bits * lanes == 16 ? DType::Int16
                                  : DType::Int32),
        per_word(8 * static_cast<int>(size_of(word)) / bits),
        words(lanes / per_word) {}

  int bits;  // of a lane
  DType word;
  int per_word;
  int words;
};

Reg combined(Prim combiner, Reg before, Reg value) {
  const DType wide = compute_type(value.dtype());
  return convert(value.nest->apply(combiner, {convert(before, wide), convert(value, wide)}), value.dtype());
}

}  // namespace

Reg PointEmitter::argument(int index, DType dtype) {
  const auto parameter = std::ranges::find(used_, index) - used_.begin();
  if (parameter == std::ssize(used_)) used_.push_back(index);
  return nest_.add(Op::Argument, dtype, 1, {}, parameter);
}

Point PointEmitter::origin() const {
  return {std::vector(kernel_.accesses.size(), nest_.constant(0, index_type())),
          std::vector<Lanes>(kernel_.terms.size())};
}

Reg PointEmitter::quotient(Reg position, int axis) {
  const auto of_axis = [&](Kernel::AxisArgument which) {
    return argument(Kernel::axis_argument(axis, which), DType::Int64);
  };
  if (kernel_.loops.is_wide) return position / of_axis(Kernel::kExtent);
  // The masks tell LLVM that one short multiply and a plain shift will do.
  constexpr int64_t kLowHalf = 0xFFFFFFFF;
  const Reg product = (convert(position, DType::Int64) & kLowHalf) * (of_axis(Kernel::kMultiplier) & kLowHalf);
  return convert(product >> (of_axis(Kernel::kShift) & 63), DType::Int32);
}

Point PointEmitter::moved(Point point, int first, int end, Reg position, int lanes) {
  for (int axis = end; axis-- > first;) {
    Reg index = position;
    if (axis > first) {
      position = quotient(position, axis);
      index = index - position * argument(Kernel::axis_argument(axis, Kernel::kExtent), index_type());
    }
    if (axis == kernel_.rank() - 1 && lanes > 1) index = index * (point.lanes = lanes);
    for (int access = 0; access < std::ssize(kernel_.accesses); ++access) {
      const Step step = kernel_.accesses[access].steps[axis];
      if (step == Step::Zero) continue;
      const Reg stride = step == Step::Any ? argument(kernel_.stride_argument(access, axis), index_type()) : Reg();
      point.offsets[access] = point.offsets[access] + (stride ? index * stride : index);
    }
  }
  return point;
}

int PointEmitter::lanes_of(const Point& point, int access) const {
  return kernel_.accesses[access].steps.back() == Step::Zero ? 1 : point.lanes;
}

Reg PointEmitter::offset_of(const Point& point, int access, int lane) {
  const Step step = kernel_.accesses[access].steps.back();
  const Reg first = convert(point.offsets[access], DType::Int64);
  if (lane == 0 || step == Step::Zero) return first;
  if (step == Step::Unit) return first + lane;
  return first + argument(kernel_.stride_argument(access, kernel_.rank() - 1), DType::Int64) * lane;
}

Reg PointEmitter::masked_load(const Point& point, DType dtype, int lanes, Reg start, Reg offset) {
  if (!point.mask) return nest_.load(dtype, lanes, start, offset);
  const Reg value = nest_.variable(nest_.constant(0, dtype, lanes));
  nest_.when(point.mask, [&] { nest_.set(value, nest_.load(dtype, lanes, start, offset)); });
  return nest_.get(value);
}

Lanes PointEmitter::load(const Point& point, const Term& term) {
  const auto access = static_cast<int>(term.index);
  Lanes values(lanes_of(point, access));
  if (!kernel_.accesses[access].is_vector || values.size() == 1) {
    for (int lane = 0; lane < std::ssize(values); ++lane) {
      values[lane] = masked_load(point, term.dtype, 1, address(access), offset_of(point, access, lane));
    }
    return values;
  }
  const Packing packing(term.dtype, point.lanes);
  const Reg start = address(access) + offset_of(point, access, 0) * size_of(term.dtype);
  const Reg vector = masked_load(point, packing.word, packing.words, start, nest_.constant(0));
  for (int lane = 0; lane < point.lanes; ++lane) {
    Reg word = packing.words == 1 ? vector : nest_.add(Op::Lane, packing.word, 1, {vector}, lane / packing.per_word);
    if (packing.per_word > 1) word = convert(word, DType::Int32) >> (lane % packing.per_word * packing.bits);
    values[lane] = from_word(word, term.dtype);
  }
  return values;
}

Lanes PointEmitter::gather(Point& point, const Term& term) {
  const auto access = static_cast<int>(term.index);
  const Lanes offsets = values(point, term.operands[0]);
  const Reg limit = values(point, term.operands[1])[0];
  Lanes gathered(std::max<size_t>(offsets.size(), lanes_of(point, access)));
  for (int lane = 0; lane < std::ssize(gathered); ++lane) {
    const Reg extra = at_most(at_least(lane_of(offsets, lane), limit.like(0)), limit);
    gathered[lane] = masked_load(point, term.dtype, 1, address(access), offset_of(point, access, lane) + extra);
  }
  return gathered;
}

Lanes PointEmitter::compute(Point& point, int index) {
  const Term& term = kernel_.terms[index];
  const auto access = static_cast<int>(term.index);
  switch (term.prim) {
    case Prim::Input: return load(point, term);
    case Prim::Gather: return gather(point, term);
    case Prim::Literal: return {nest_.add(Op::Constant, term.dtype, 1, {}, term.index)};
    case Prim::Scalar: return {argument(kernel_.scalar_argument(access), term.dtype)};
    case Prim::Scan: return {point.scan(index, values(point, term.operands[0])[0])};
    default: break;
  }
  size_t count = term.prim == Prim::Iota ? lanes_of(point, access) : 1;
  for (const int operand : term.operands) count = std::max(count, operand < 0 ? 1 : values(point, operand).size());
  Lanes results(count);
  for (int lane = 0; lane < std::ssize(results); ++lane) {
    const auto operand = [&](int i) { return lane_of(point.values[term.operands[i]], lane); };
    results[lane] = term.prim == Prim::Iota ? address(access) + offset_of(point, access, lane)
                    : term.operands[2] >= 0
                        ? emit_primitive(term.prim, term.dtype, {operand(0), operand(1), operand(2)}, {})
                    : term.operands[1] >= 0 ? emit_primitive(term.prim, term.dtype, {operand(0), operand(1)}, {})
                                            : emit_primitive(term.prim, term.dtype, {operand(0)}, {});
  }
  return results;
}

const Lanes& PointEmitter::values(Point& point, int term) {
  if (point.values[term].empty()) point.values[term] = compute(point, term);
  return point.values[term];
}

void PointEmitter::load_for(std::span<Point> points, std::vector<int> terms) {
  std::vector<bool> is_met(kernel_.terms.size());
  while (!terms.empty()) {
    const int index = terms.back();
    terms.pop_back();
    if (index < 0 || is_met[index] || !points[0].values[index].empty()) continue;
    is_met[index] = true;
    const Term& term = kernel_.terms[index];
    terms.insert(terms.end(), term.operands.begin(), term.operands.end());
    if (term.prim != Prim::Input) continue;
    for (Point& point : points) values(point, index);
  }
}

void PointEmitter::store(const Point& point, const Expression::Store& store) {
  const Lanes& values = point.values[store.term];
  const int lanes = lanes_of(point, store.access);
  if (!kernel_.accesses[store.access].is_vector || lanes == 1) {
    for (int lane = 0; lane < lanes; ++lane) {
      nest_.store(address(store.access), offset_of(point, store.access, lane), lane_of(values, lane));
    }
    return;
  }
  const DType dtype = values[0].dtype();
  const Packing packing(dtype, lanes);
  Reg vector = nest_.constant(0, packing.word, packing.words);
  for (int index = 0; index < packing.words; ++index) {
    Reg word = to_word(lane_of(values, index * packing.per_word));
    for (int i = 1; i < packing.per_word; ++i) {
      word = word | to_word(lane_of(values, index * packing.per_word + i)) << (i * packing.bits);
    }
    word = convert(word, packing.word);
    vector = packing.words == 1 ? word : nest_.add(Op::SetLane, packing.word, packing.words, {vector, word}, index);
  }
  nest_.store(address(store.access) + offset_of(point, store.access, 0) * size_of(dtype), nest_.constant(0), vector);
}

// Where there is no instruction for it, the word that holds the element is exchanged until no other thread has come in
// between. The first try takes it for zero, which is as good as a load.
void PointEmitter::combine_atomically(Reg address, Reg offset, Reg value) {
  const Prim combiner = kernel_.scatter.combiner;
  const DType dtype = value.dtype();
  const int64_t size = size_of(dtype);
  if (combiner == Prim::Copy) {
    nest_.add(Op::RacingStore, dtype == DType::Bool ? DType::UInt8 : dtype, 1,
              {address, offset, dtype == DType::Bool ? convert(value, DType::UInt8) : value});
    return;
  }
  if (combiner == Prim::Add && size >= 4) {
    nest_.add(Op::AtomicAdd, dtype, 1, {address, offset, value});
    return;
  }
  const Reg element = address + offset * size;
  const Reg seen = nest_.variable(nest_.constant(0, size == 8 ? DType::Int64 : DType::Int32));
  const Reg is_open = nest_.variable(nest_.constant(true, DType::Bool));
  nest_.repeat_while([&] { return nest_.get(is_open); },
                     [&] {
                       const Reg expected = nest_.get(seen);
                       const Reg shift = size < 4 ? convert(element & 3, DType::Int32) * 8 : expected.like(0);
                       const Reg before = from_word(expected >> shift, dtype);
                       const Reg change =
                           nest_.apply(Prim::Xor, {to_word(before), to_word(combined(combiner, before, value))});
                       const Reg desired = nest_.apply(Prim::Xor, {expected, change << shift});
                       nest_.set(seen, nest_.add(Op::CompareExchange, expected.dtype(), 1,
                                                 {element & ~int64_t{3}, nest_.constant(0), expected, desired}));
                       nest_.set(is_open, nest_.apply(Prim::Ne, {nest_.get(seen), expected}));
                     });
}

void PointEmitter::scatter(Point& point, const Expression::Store& store) {
  const auto& [combiner, offset_term, limit_term, is_ordered] = kernel_.scatter;
  const Reg limit = point.values[limit_term][0];
  const Reg offset =
      offset_of(point, store.access, 0) + at_most(at_least(point.values[offset_term][0], limit.like(0)), limit);
  const Reg value = point.values[store.term][0];
  const Reg start = address(store.access);
  if (!is_ordered) return combine_atomically(start, offset, value);
  nest_.store(start, offset,
              combiner == Prim::Copy ? value : combined(combiner, nest_.load(value.dtype(), 1, start, offset), value));
}

void PointEmitter::store_all(Point& point, std::span<const Expression::Store> stores) {
  if (stores.empty()) return;
  for (const Expression::Store& each : stores) values(point, each.term);
  if (kernel_.scatters()) {
    values(point, kernel_.scatter.offset_term);
    values(point, kernel_.scatter.limit_term);
  }
  const auto emit = [&] {
    for (const Expression::Store& each : stores) {
      kernel_.scatters() && each.access == kernel_.stores[0].access ? scatter(point, each) : store(point, each);
    }
  };
  point.mask ? nest_.when(point.mask, emit) : emit();
}

}  // namespace rl::cuda
