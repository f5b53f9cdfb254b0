#include "nest/nest.h"

#include <bit>
#include "base/text.h"

namespace rl {

DType Reg::dtype() const { return nest->statements[id].dtype; }

int Reg::lanes() const { return nest->statements[id].lanes; }

Reg Reg::like(Scalar value) const { return nest->constant(value, dtype(), lanes()); }

int64_t Nest::Statement::picked_lane(int lane) const {
  const auto group = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(value)));
  return op == Op::Zip         ? int64_t{lane} % 2 * lanes + (value * lanes + lane) / 2
         : op == Op::Alternate ? 2 * lane + 2 * lane / lanes
         : op == Op::Spread    ? lane - lane % group + value - group
                               : lanes - 1 - lane;
}

Reg Nest::add(Op op, DType dtype, int lanes, std::initializer_list<Reg> operands, int64_t value) {
  Statement& statement = statements.emplace_back(Statement{.op = op, .dtype = dtype, .lanes = lanes, .value = value});
  std::ranges::transform(operands, statement.operands, &Reg::id);
  return {this, static_cast<int>(statements.size()) - 1};
}

Reg Nest::constant(Scalar value, DType dtype, int lanes) {
  return add(Op::Constant, dtype, lanes, {}, value.to_bits(dtype));
}

Reg Nest::apply(Prim prim, std::initializer_list<Reg> operands, DType dtype) {
  const Reg last = *(operands.end() - 1);
  const bool casts = prim == Prim::Cast || prim == Prim::Bitcast;
  if (prim == Prim::Copy || (casts && dtype == last.dtype())) return last;
  const int lanes = std::ranges::max(operands, {}, &Reg::lanes).lanes();
  Reg wide[3];
  std::ranges::transform(operands, wide, [&](Reg operand) { return splat(operand, lanes); });
  if (!casts) dtype = kind_of(prim) == PrimKind::Comparison ? DType::Bool : last.dtype();
  const Reg result = add(Op::Apply, dtype, lanes, {wide[0], wide[1], wide[2]});
  statements.back().prim = prim;
  return result;
}

Reg Nest::splat(Reg value, int lanes) {
  return value.lanes() == lanes ? value : add(Op::Splat, value.dtype(), lanes, {value});
}

Reg Nest::fold(Prim combiner, Reg vector, int lanes) {
  const auto part = [&](int first, int count) {
    return add(count > 1 ? Op::Part : Op::Lane, vector.dtype(), count, {vector}, first);
  };
  for (int half = vector.lanes() / 2; half >= lanes; half /= 2) {
    vector = apply(combiner, {part(0, half), part(half, half)});
  }
  return vector;
}

Reg Nest::fold_each(Prim combiner, std::vector<Reg> rows) {
  for (size_t half = rows.size() / 2; half > 0; half /= 2) {
    for (size_t i = 0; i < half; ++i) {
      const auto zip = [&](int side) {
        return add(Op::Zip, rows[i].dtype(), rows[i].lanes(), {rows[i], rows[i + half]}, side);
      };
      rows[i] = apply(combiner, {zip(0), zip(1)});
    }
  }
  return rows[0];
}

std::vector<Reg> Nest::transpose(std::vector<Reg> rows) {
  const size_t count = rows.size();
  for (size_t done = 1; done < count; done *= 2) {
    std::vector<Reg> next;
    for (size_t i = 0; i < count; ++i) {
      next.push_back(add(Op::Zip, rows[0].dtype(), rows[0].lanes(), {rows[i / 2], rows[(i + count) / 2]},
                         static_cast<int64_t>(i % 2)));
    }
    rows = std::move(next);
  }
  return rows;
}

Reg Nest::load(DType dtype, int lanes, Reg address, Reg offset, Reg mask) {
  return add(Op::Load, dtype, lanes, {address, offset, lanes > 1 ? mask : Reg()});
}

void Nest::store(Reg address, Reg offset, Reg value, Reg mask) {
  add(Op::Store, value.dtype(), value.lanes(), {address, offset, value.lanes() > 1 ? mask : Reg(), value});
}

Reg Nest::load_strided(DType dtype, int lanes, Reg address, Reg offset, Reg stride) {
  Reg vector = constant(0, dtype, lanes);
  for (int lane = 0; lane < lanes; ++lane, offset = offset + stride) {
    vector = add(Op::SetLane, dtype, lanes, {vector, load(dtype, 1, address, offset)}, lane);
  }
  return vector;
}

void Nest::store_strided(Reg address, Reg offset, Reg stride, Reg value) {
  for (int lane = 0; lane < value.lanes(); ++lane, offset = offset + stride) {
    store(address, offset, add(Op::Lane, value.dtype(), 1, {value}, lane));
  }
}

Reg Nest::variable(Reg initial) {
  const Reg result = add(Op::Variable, initial.dtype(), initial.lanes());
  set(result, initial);
  return result;
}

void Nest::set(Reg variable, Reg value) {
  add(Op::Set, variable.dtype(), variable.lanes(), {variable, splat(value, variable.lanes())});
}

Reg Nest::overflows(Prim prim, Reg a, Reg b) {
  const Reg result = add(Op::Overflows, DType::Bool, 1, {a, b});
  statements.back().prim = prim;
  return result;
}

void Nest::loop(Reg begin, Reg end, Reg step, const std::function<void(Reg)>& body) {
  body(add(Op::For, begin.dtype(), 1, {begin, end, step}));
  add(Op::End, DType::Int64, 1);
}

void Nest::when(Reg condition, const std::function<void()>& body) {
  add(Op::If, DType::Bool, 1, {condition});
  body();
  add(Op::End, DType::Int64, 1);
}

void Nest::repeat_while(const std::function<Reg()>& condition, const std::function<void()>& body) {
  const Reg again = label();
  const Reg done = label();
  jump(again);
  land(again);
  jump(done, apply(Prim::Not, {condition()}));
  body();
  jump(again);
  land(done);
}

Reg Nest::whole_steps(Reg begin, Reg end, int step, const std::function<void(Reg)>& body) {
  const Reg rest =
      end - (std::has_single_bit(static_cast<unsigned>(step)) ? (end - begin) & (step - 1) : (end - begin) % step);
  loop(begin, rest, constant(step), body);
  return rest;
}

void Nest::vector_loop(Reg begin, Reg end, int lanes, const std::function<void(Reg, Reg)>& body) {
  const Reg tail = whole_steps(begin, end, lanes, [&](Reg index) { body(index, {}); });
  const Reg left_over = end - tail;
  when(0 < left_over, [&] { body(tail, lane_index(DType::Int32, lanes) < convert(left_over, DType::Int32)); });
}

Digest Nest::digest() const {
  std::vector<int64_t> words{block_size};
  for (const auto& [op, dtype, lanes, operands, value, prim] : statements) {
    words.insert(words.end(),
                 {static_cast<int64_t>(op), static_cast<int64_t>(dtype), lanes, value, static_cast<int64_t>(prim)});
    words.insert(words.end(), std::begin(operands), std::end(operands));
  }
  return digest_of(words);
}

std::string to_text(const Nest& nest) {
  static constexpr const char* kNames[] = {"argument",     "task_begin",  "task_end",
                                           "constant",     "apply",       "splat",
                                           "lane_index",   "part",        "zip",
                                           "alternate",    "reverse",     "spread",
                                           "dot",          "lane",        "set_lane",
                                           "load",         "store",       "prefetch",
                                           "scratch",      "variable",    "get",
                                           "set",          "call",        "for",
                                           "if",           "end",         "label",
                                           "land",         "jump",        "overflows",
                                           "thread_index", "block_index", "barrier",
                                           "shuffle",      "load_shared", "store_shared",
                                           "racing_store", "atomic_add",  "compare_exchange"};
  std::string text;
  size_t depth = 0;
  for (size_t id = 0; id < nest.statements.size(); ++id) {
    const auto& [op, dtype, lanes, operands, value, prim] = nest.statements[id];
    if (op == Nest::Op::End) {
      text += std::string(2 * --depth, ' ') + "}\n";
      continue;
    }
    std::vector<std::string> parts;
    for (const int operand : operands) {
      if (operand >= 0) parts.push_back(format("%{}", operand));
    }
    if (op == Nest::Op::Overflows) parts.emplace_back(to_text(prim));
    if (op == Nest::Op::Constant) parts.push_back(to_text(Scalar::from_bits(value, dtype)));
    if (op == Nest::Op::Argument || (op >= Nest::Op::Part && op <= Nest::Op::SetLane) || op == Nest::Op::Scratch) {
      parts.push_back(std::to_string(value));
    }
    const bool opens = op == Nest::Op::For || op == Nest::Op::If;
    using enum Nest::Op;
    constexpr Nest::Op kWithoutResults[] = {Store, Prefetch, Set,         Call,        If,       Land,
                                            Jump,  Barrier,  StoreShared, RacingStore, AtomicAdd};
    const bool has_result = std::ranges::count(kWithoutResults, op) == 0;
    text += std::string(2 * depth, ' ');
    if (has_result) text += format("%{} : {}{} = ", id, dtype, lanes > 1 ? format("x{}", lanes) : "");
    text += format("{}({}){}\n", op == Nest::Op::Apply ? to_text(prim) : kNames[static_cast<int>(op)], join(parts),
                   opens ? " {" : "");
    depth += opens;
  }
  return text;
}

Odometer::Odometer(std::vector<Reg> extents, Reg position) : extents_(std::move(extents)), digits_(extents_.size()) {
  for (size_t axis = extents_.size(); axis-- > 0;) {
    digits_[axis] = position.nest->variable(axis == 0 ? position : position % extents_[axis]);
    if (axis > 0) position = position / extents_[axis];
  }
}

Odometer Odometer::copy() const {
  Odometer other = *this;
  for (Reg& digit : other.digits_) digit = digit.nest->variable(digit.nest->get(digit));
  return other;
}

void Odometer::advance() const {
  if (digits_.empty()) return;
  Nest& nest = *digits_[0].nest;
  Reg carry = nest.constant(1);
  for (size_t axis = digits_.size(); axis-- > 1;) {
    const Reg next = index(axis) + carry;
    const Reg wraps = equals(next, extents_[axis]);
    nest.set(digits_[axis], choose(wraps, next.like(0), next));
    carry = convert(wraps, DType::Int64);
  }
  nest.set(digits_[0], index(0) + carry);
}

}  // namespace rl
