// Each statement becomes a step, whose action is chosen once, by its operation and its types. The common ones have
// typed loops over their lanes, and the rest go lane by lane through Scalar. The meanings are those of
// codegen/translate.cpp.
#include "nest/nest_interpreter.h"

#include <cmath>
#include <cstring>

#include "base/buffer.h"
#include "base/error.h"
#include "base/shape.h"
#include "graph/arithmetic.h"

namespace rl {
namespace {

using Op = Nest::Op;
using Step = NestInterpreter::Step;
using Slot = Step::Slot;
using Frame = std::byte*;

// Values start at multiples of this, so that they can be copied in whole chunks.
constexpr int kChunk = 16;

template <class T>
struct Lanes {
  using Lane [[gnu::may_alias]] = T;

  Lanes(Frame frame, Slot slot) : first(reinterpret_cast<Lane*>(frame + slot.place)) {}
  Lane& operator[](int lane) const { return first[lane]; }

  Lane* first;
};

Scalar lane_of(Frame frame, Slot slot, int lane) {
  return Scalar::load(frame + slot.place + lane * size_of(slot.dtype), slot.dtype);
}

void put(Frame frame, Slot slot, int lane, Scalar number) {
  number.store(frame + slot.place + lane * size_of(slot.dtype), slot.dtype);
}

int64_t integer(Frame frame, Slot slot, int lane = 0) {
  if (slot.dtype == DType::Int64) return Lanes<int64_t>(frame, slot)[lane];
  if (slot.dtype == DType::Int32) return Lanes<int32_t>(frame, slot)[lane];
  return slot.dtype == DType::Bool ? Lanes<uint8_t>(frame, slot)[lane] : lane_of(frame, slot, lane).to_int();
}

// With a known size, a copy is one instruction.
void copy_element(void* to, const void* from, int64_t size) {
  size == 4 ? std::memcpy(to, from, 4) : size == 8 ? std::memcpy(to, from, 8) : std::memcpy(to, from, size);
}

// Kernels rely on the product not being rounded. That of two floats is exact as a double.
double multiply_add(float a, float b, float c) { return static_cast<double>(a) * b + c; }
double multiply_add(double a, double b, double c) { return std::fma(a, b, c); }

template <class In, class Out, auto compute>
const Step* each_lane(const Step& step, Frame frame) {
  const Lanes<In> a(frame, step.operands[0]);
  const Lanes<In> b(frame, step.operands[1]);
  const Lanes<In> c(frame, step.operands[2]);
  const Lanes<Out> result(frame, step.result);
  const int lanes = step.result.lanes;
#pragma omp simd
  for (int i = 0; i < lanes; ++i) result[i] = static_cast<Out>(compute(a[i], b[i], c[i]));
  return &step + 1;
}

#define RL_LANES(Out, expression) \
  each_lane<T, Out, [](T a, [[maybe_unused]] T b, [[maybe_unused]] T c) { return (expression); }>

template <class T>
Step::Action typed_cast(DType target) {
  if (target == DType::Float32) return RL_LANES(float, a);
  if (target == DType::Float64) return RL_LANES(double, a);
  if constexpr (std::is_integral_v<T>) {
    if (target == DType::Int32) return RL_LANES(int32_t, a);
    if (target == DType::Int64) return RL_LANES(int64_t, a);
  }
  return nullptr;
}

// Null for what is rare. `Wrapping` is T, or its unsigned form.
template <class T, class Wrapping = T>
Step::Action typed_action(Prim prim, DType target) {
  switch (prim) {
    case Prim::Add: return RL_LANES(T, Wrapping(a) + Wrapping(b));
    case Prim::Sub: return RL_LANES(T, Wrapping(a) - Wrapping(b));
    case Prim::Mul: return RL_LANES(T, Wrapping(a) * Wrapping(b));
    case Prim::Max: return RL_LANES(T, (a >= b) | (a != a) ? a : b);  // NOLINT(misc-redundant-expression): for a NaN
    case Prim::Min: return RL_LANES(T, (a <= b) | (a != a) ? a : b);  // NOLINT(misc-redundant-expression)
    case Prim::Lt: return RL_LANES(uint8_t, a < b);
    case Prim::Le: return RL_LANES(uint8_t, a <= b);
    case Prim::Eq: return RL_LANES(uint8_t, a == b);
    case Prim::Ne: return RL_LANES(uint8_t, a != b);
    case Prim::Cast: return typed_cast<T>(target);
    default: break;
  }
  if constexpr (std::is_integral_v<T>) {
    constexpr Wrapping kBits = 8 * sizeof(T);
    if (prim == Prim::Fma) return RL_LANES(T, Wrapping(a) * Wrapping(b) + Wrapping(c));
    if (prim == Prim::And) return RL_LANES(T, a & b);
    if (prim == Prim::Or) return RL_LANES(T, a | b);
    if (prim == Prim::Shl) return RL_LANES(T, Wrapping(b) < kBits ? Wrapping(a) << b : 0);
    if (prim == Prim::Shr) return RL_LANES(T, a >> std::min(Wrapping(b), kBits - 1));
  } else {
    if (prim == Prim::Fma) return RL_LANES(T, multiply_add(a, b, c));
    if (prim == Prim::Div) return RL_LANES(T, a / b);
    if (prim == Prim::Neg) return RL_LANES(T, -a);
    if (prim == Prim::Abs) return RL_LANES(T, std::abs(a));
  }
  return nullptr;
}

template <class T = uint8_t>
Step::Action logical_action(Prim prim) {
  return prim == Prim::And ? RL_LANES(T, a & b) : prim == Prim::Or ? RL_LANES(T, a | b) : nullptr;
}

#undef RL_LANES

const Step* apply_slowly(const Step& step, Frame frame) {
  const auto& [a, b, c, unused] = step.operands;
  const Prim prim = step.statement.prim;
  for (int lane = 0; lane < step.result.lanes; ++lane) {
    const Scalar first = lane_of(frame, a, lane);
    const Scalar second = b.lanes > 0 ? lane_of(frame, b, lane) : Scalar();
    put(frame, step.result, lane, prim == Prim::Cast ? first : arithmetic(prim, a.dtype, first, second));
  }
  return &step + 1;
}

// From the first operand. A read that is wider than the write before it would stall.
template <int width>
const Step* copy(const Step& step, Frame frame) {
  const std::byte* const from = frame + step.operands[0].place;
  std::byte* const to = frame + step.result.place;
  for (int done = 0, bytes = step.bytes; done < bytes; done += width) std::memcpy(to + done, from + done, width);
  return &step + 1;
}

// For operations that only move lanes of the size of T.
template <class T>
struct Moves {
  static const Step* splat(const Step& step, Frame frame) {
    const T element = Lanes<T>(frame, step.operands[0])[0];
    const Lanes<T> result(frame, step.result);
    const int lanes = step.result.lanes;
#pragma omp simd
    for (int i = 0; i < lanes; ++i) result[i] = element;
    return &step + 1;
  }

  static const Step* select(const Step& step, Frame frame) {
    const Lanes<uint8_t> condition(frame, step.operands[0]);
    const Lanes<T> a(frame, step.operands[1]);
    const Lanes<T> b(frame, step.operands[2]);
    const Lanes<T> result(frame, step.result);
    const int lanes = step.result.lanes;
#pragma omp simd
    for (int i = 0; i < lanes; ++i) result[i] = b[i] ^ ((a[i] ^ b[i]) & static_cast<T>(-T{condition[i] != 0}));
    return &step + 1;
  }

  static Step::Action action(bool selects) { return selects ? select : splat; }
};

Step::Action move_action(DType dtype, bool selects) {
  switch (size_of(dtype)) {
    case 1: return Moves<uint8_t>::action(selects);
    case 2: return Moves<uint16_t>::action(selects);
    case 4: return Moves<uint32_t>::action(selects);
    default: return Moves<uint64_t>::action(selects);
  }
}

const Step* set_lane(const Step& step, Frame frame) {
  const int64_t size = size_of(step.result.dtype);
  copy<kChunk>(step, frame);
  copy_element(frame + step.result.place + step.statement.value * size, frame + step.operands[1].place, size);
  return &step + 1;
}

const Step* shuffle(const Step& step, Frame frame) {
  const int64_t size = size_of(step.result.dtype);
  const int count = step.operands[0].lanes;
  for (int lane = 0; lane < step.result.lanes; ++lane) {
    const int64_t pick = step.statement.picked_lane(lane);
    const int64_t from =
        pick < count ? step.operands[0].place + pick * size : step.operands[1].place + (pick - count) * size;
    copy_element(frame + step.result.place + lane * size, frame + from, size);
  }
  return &step + 1;
}

const Step* add_dots(const Step& step, Frame frame) {
  const Slot sums = step.operands[0];
  Slot word = step.operands[1];
  Slot elements = step.operands[2];
  word.dtype = static_cast<DType>(step.statement.value);
  elements.dtype = is_floating(word.dtype) || size_of(elements.dtype) > 1 ? word.dtype : DType::Int8;
  const auto span = static_cast<int>(4 / size_of(word.dtype));
  for (int lane = 0; lane < step.result.lanes; ++lane) {
    Scalar sum = lane_of(frame, sums, lane);
    for (int i = lane * span; i < (lane + 1) * span; ++i) {
      const Scalar product = arithmetic(Prim::Mul, word.dtype, lane_of(frame, word, i), lane_of(frame, elements, i));
      sum = arithmetic(Prim::Add, word.dtype, sum, product);
    }
    put(frame, step.result, lane, sum);
  }
  return &step + 1;
}

template <bool loads>
const Step* access(const Step& step, Frame frame) {
  const auto& [address, offsets, mask, stored] = step.operands;
  const int64_t size = size_of(step.result.dtype);
  std::byte* const data = frame + (loads ? step.result : stored).place;
  const auto move = [&, base = integer(frame, address)](int64_t offset, std::byte* own, int64_t bytes) {
    auto* const memory = reinterpret_cast<std::byte*>(base + offset * size);
    loads ? copy_element(own, memory, bytes) : copy_element(memory, own, bytes);
  };
  const Lanes<uint8_t> is_on(frame, mask);
  if (offsets.lanes == 1 && (mask.lanes == 0 || !std::memchr(is_on.first, 0, mask.lanes))) {
    move(integer(frame, offsets), data, step.bytes);
    return &step + 1;
  }
  if (loads) std::memset(data, 0, step.bytes);
  for (int lane = 0; lane < step.result.lanes; ++lane) {
    if (mask.lanes > 0 && is_on[lane] == 0) continue;
    move(offsets.lanes > 1 ? integer(frame, offsets, lane) : integer(frame, offsets) + lane, data + lane * size, size);
  }
  return &step + 1;
}

const Step* call(const Step& step, Frame frame) {
  const auto word = [&](int index) { return integer(frame, step.operands[index]); };
  reinterpret_cast<void (*)(int64_t, int64_t, int64_t)>(word(0))(word(1), word(2), word(3));
  return &step + 1;
}

// The End of a loop has the result and the operands of its For.
template <bool is_end>
const Step* count(const Step& step, Frame frame) {
  const auto& [first, last, stride, unused] = step.operands;
  const int64_t index = is_end ? integer(frame, step.result) + integer(frame, stride) : integer(frame, first);
  Lanes<int64_t>(frame, step.result)[0] = index;
  return &step + ((index < integer(frame, last)) == is_end ? step.distance : 1);
}

const Step* branch(const Step& step, Frame frame) {
  return &step + (integer(frame, step.operands[0]) != 0 ? 1 : step.distance);
}

const Step* jump(const Step& step, Frame frame) {
  return &step + (step.operands[1].lanes == 0 || integer(frame, step.operands[1]) != 0 ? step.distance : 1);
}

Step::Action copy_action(const Step& step) {
  return step.bytes > 8 ? copy<kChunk> : step.bytes > 4 ? copy<8> : copy<4>;
}

Step::Action apply_action(const Step& step) {
  const Prim prim = step.statement.prim;
  const DType target = step.result.dtype;
  if (prim == Prim::Bitcast) return copy_action(step);
  if (prim == Prim::Select) return move_action(target, /*selects=*/true);
  Step::Action typed = nullptr;
  switch (step.operands[0].dtype) {
    case DType::Float32: typed = typed_action<float>(prim, target); break;
    case DType::Float64: typed = typed_action<double>(prim, target); break;
    case DType::Int32: typed = typed_action<int32_t, uint32_t>(prim, target); break;
    case DType::Int64: typed = typed_action<int64_t, uint64_t>(prim, target); break;
    case DType::Bool: typed = logical_action(prim); break;
    default: break;
  }
  return typed ? typed : apply_slowly;
}

// Null for a statement that does nothing where it stands. It may change the step to suit the action.
Step::Action action_for(Step& step) {
  switch (step.statement.op) {
    case Op::Apply: return apply_action(step);
    case Op::Splat: return move_action(step.result.dtype, /*selects=*/false);
    case Op::Part:
    case Op::Lane:
      step.operands[0].place += static_cast<int32_t>(step.statement.value * size_of(step.result.dtype));
      return copy_action(step);
    case Op::Set:
      step.result = std::exchange(step.operands[0], step.operands[1]);
      step.bytes = static_cast<int32_t>(step.result.lanes * size_of(step.result.dtype));
      return copy_action(step);
    case Op::Get: return copy_action(step);
    case Op::Zip:
    case Op::Alternate:
    case Op::Reverse:
    case Op::Spread: return shuffle;
    case Op::SetLane: return set_lane;
    case Op::Dot: return add_dots;
    case Op::Load: return access<true>;
    case Op::Store: return access<false>;
    case Op::Call: return call;
    case Op::For: return count<false>;
    case Op::If: return branch;
    case Op::Jump: return jump;
    default: ensure(step.statement.op <= Op::Land, "the nest is not a kernel of the CPU's");
  }
  return nullptr;
}

}  // namespace

NestInterpreter::NestInterpreter(const Nest& nest) {
  std::vector<Slot> slots;
  std::vector<int> open;
  std::vector<int> landings(nest.statements.size());  // of each Label
  for (const Nest::Statement& statement : nest.statements) {
    const Op op = statement.op;
    const auto here = static_cast<int>(steps_.size());
    const int64_t place = round_up(frame_bytes_, op == Op::Scratch ? Buffer::kAlignment : kChunk);
    Step step{nullptr, {static_cast<int32_t>(place), static_cast<int16_t>(statement.lanes), statement.dtype},
              {},      static_cast<int32_t>(statement.lanes * size_of(statement.dtype)),
              0,       statement};
    slots.push_back(step.result);
    frame_bytes_ = place + (op == Op::Scratch ? Buffer::kAlignment + statement.value : step.bytes);
    for (size_t i = 0; i < std::size(step.operands); ++i) {
      // An absent one is still read, so it needs a place with as many bytes.
      step.operands[i] = statement.operands[i] >= 0 ? slots[statement.operands[i]] : Slot{step.operands[0].place};
    }
    if (op <= Op::Constant || op == Op::LaneIndex || op == Op::Scratch) invariants_.push_back(step);
    if (op == Op::For || op == Op::If) open.push_back(here);
    if (op == Op::Land) landings[statement.operands[0]] = here;
    if (step.action = action_for(step); step.action) steps_.push_back(step);
    if (op != Op::End) continue;
    const int opening = open.back();
    open.pop_back();
    if (steps_[opening].statement.op == Op::For) {
      Step& end = steps_.emplace_back(Step(steps_[opening]));
      end.action = count<true>;
      end.distance = opening + 1 - here;
    }
    steps_[opening].distance = static_cast<int>(steps_.size()) - opening;
  }
  for (int i = 0; i < std::ssize(steps_); ++i) {
    if (steps_[i].statement.op == Op::Jump) steps_[i].distance = landings[steps_[i].statement.operands[0]] - i;
  }
  frame_bytes_ += int64_t{2} * kChunk;
}

void NestInterpreter::run(const int64_t* arguments, int64_t begin, int64_t end, int replaced,
                          int64_t replacement) const {
  thread_local Ref<Buffer> memory;
  if (!memory || memory->size() < frame_bytes_) memory = Buffer::allocate(frame_bytes_);
  std::byte* const frame = memory->data();
  for (const Step& step : invariants_) {
    const auto& [op, dtype, lanes, operands, detail, prim] = step.statement;
    std::byte* const result = frame + step.result.place;
    const int64_t size = size_of(dtype);
    const int64_t word = op == Op::TaskBegin  ? begin
                         : op == Op::TaskEnd  ? end
                         : op == Op::Scratch  ? reinterpret_cast<int64_t>(result + Buffer::kAlignment)
                         : op != Op::Argument ? detail
                         : detail == replaced ? replacement
                                              : arguments[detail];
    for (int lane = 0; lane < lanes; ++lane) {
      op == Op::LaneIndex ? put(frame, step.result, lane, lane) : copy_element(result + lane * size, &word, size);
    }
  }
  const Step* const last = steps_.data() + steps_.size();
  for (const Step* step = steps_.data(); step != last;) step = step->action(*step, frame);
}

}  // namespace rl
