// Each statement's value has its own bytes in a frame, laid out as in memory. The meaning of each is that of
// codegen/translate.cpp.
#include "nest/nest_interpreter.h"

#include <cstring>

#include "base/buffer.h"
#include "base/error.h"
#include "base/shape.h"
#include "graph/arithmetic.h"

namespace rl {
namespace {

using Op = Nest::Op;

int64_t bytes_of(const Nest::Statement& statement) { return statement.lanes * size_of(statement.dtype); }

// The common cases, without a Scalar for each lane. Whole numbers are unsigned, so that they wrap.
template <class Number>
bool apply_quickly(Prim prim, int lanes, void* result, const void* a, const void* b, const void* c) {
  using Alias [[gnu::may_alias]] = Number;
  const auto each = [&](auto operation) {
    for (int i = 0; i < lanes; ++i) {
      static_cast<Alias*>(result)[i] = operation(static_cast<const Alias*>(a)[i], static_cast<const Alias*>(b)[i], i);
    }
    return true;
  };
  switch (prim) {
    case Prim::Add: return each([](Number x, Number y, int /*i*/) { return x + y; });
    case Prim::Sub: return each([](Number x, Number y, int /*i*/) { return x - y; });
    case Prim::Mul: return each([](Number x, Number y, int /*i*/) { return x * y; });
    case Prim::Fma: return each([c](Number x, Number y, int i) { return x * y + static_cast<const Alias*>(c)[i]; });
    default: return false;
  }
}

}  // namespace

class NestInterpreter::Run {
 public:
  Run(const NestInterpreter& program, std::byte* frame) : program_(program), frame_(frame) {}

  // Gives the number of the statement after which to go on.
  int execute(int index) {
    statement_ = &statements_[index];
    result_ = value(index);
    const auto& [op, dtype, lanes, operands, detail, prim] = *statement_;
    switch (op) {
      case Op::Constant: spread(&detail); break;
      case Op::Splat: spread(operand(0)); break;
      case Op::Apply: apply(); break;
      case Op::LaneIndex:
        for (int lane = 0; lane < lanes; ++lane) put(lane, lane);
        break;
      case Op::Part:
      case Op::Lane: std::memcpy(result_, operand(0) + detail * size_of(dtype), bytes_of(*statement_)); break;
      case Op::Zip:
      case Op::Alternate:
      case Op::Reverse:
      case Op::Spread: shuffle(); break;
      case Op::SetLane:
        std::memcpy(result_, operand(0), bytes_of(*statement_));
        std::memcpy(result_ + detail * size_of(dtype), operand(1), size_of(dtype));
        break;
      case Op::Dot: add_dots(); break;
      case Op::Load:
      case Op::Store: access(); break;
      case Op::Scratch: put(0, reinterpret_cast<int64_t>(result_ + Buffer::kAlignment)); break;
      case Op::Get: std::memcpy(result_, operand(0), bytes_of(*statement_)); break;
      case Op::Set: std::memcpy(operand(0), operand(1), bytes_of(statements_[operands[0]])); break;
      case Op::Call:
        reinterpret_cast<void (*)(int64_t, int64_t, int64_t)>(integer(0))(integer(1), integer(2), integer(3));
        break;
      case Op::For: put(0, integer(0)); return integer(0) < integer(1) ? index : program_.partners_[index];
      case Op::If: return integer(0) != 0 ? index : program_.partners_[index];
      case Op::End: return goes_round(program_.partners_[index]) ? program_.partners_[index] : index;
      case Op::Jump: return operands[1] < 0 || integer(1) != 0 ? program_.partners_[operands[0]] : index;
      case Op::Prefetch:
      case Op::Variable:
      case Op::Label:
      case Op::Land: break;
      default: ensure(false, "the nest is not a kernel of the CPU's");
    }
    return index;
  }

  std::byte* value(int index) const { return frame_ + program_.places_[index]; }

 private:
  std::byte* operand(int place) const { return value(std::max(statement_->operands[place], 0)); }
  const Nest::Statement& source(int place) const { return statements_[statement_->operands[place]]; }
  Scalar lane_of(int place, int lane) const {
    const DType dtype = source(place).dtype;
    return Scalar::load(operand(place) + lane * size_of(dtype), dtype);
  }
  int64_t integer(int place) const {
    return source(place).dtype == DType::Int64 ? *reinterpret_cast<const int64_t*>(operand(place))
                                               : lane_of(place, 0).to_int();
  }
  void put(int lane, Scalar number) const {
    number.store(result_ + lane * size_of(statement_->dtype), statement_->dtype);
  }

  void spread(const void* element) const {
    const int64_t size = size_of(statement_->dtype);
    for (int lane = 0; lane < statement_->lanes; ++lane) {
      // With a known size, the copy is one instruction.
      size == 4 ? std::memcpy(result_ + int64_t{lane} * 4, element, 4)
                : std::memcpy(result_ + lane * size, element, size);
    }
  }

  bool goes_round(int opening) {
    statement_ = &statements_[opening];
    result_ = value(opening);
    if (statement_->op != Op::For) return false;
    const int64_t next = Scalar::load(result_, statement_->dtype).to_int() + integer(2);
    put(0, next);
    return next < integer(1);
  }

  void apply() const {
    const Prim prim = statement_->prim;
    const int lanes = statement_->lanes;
    const DType dtype = source(0).dtype;
    const auto quickly = dtype == DType::Float32   ? apply_quickly<float>
                         : dtype == DType::Float64 ? apply_quickly<double>
                         : dtype == DType::Int64   ? apply_quickly<uint64_t>
                         : dtype == DType::Int32   ? apply_quickly<uint32_t>
                                                   : nullptr;
    if (quickly && quickly(prim, lanes, result_, operand(0), operand(1), operand(2))) return;
    if (prim == Prim::Bitcast) return void(std::memcpy(result_, operand(0), bytes_of(*statement_)));
    const int64_t size = size_of(statement_->dtype);
    for (int lane = 0; lane < lanes; ++lane) {
      if (prim == Prim::Select) {
        std::memcpy(result_ + lane * size, operand(operand(0)[lane] == std::byte{0} ? 2 : 1) + lane * size, size);
      } else if (prim == Prim::Cast) {
        put(lane, lane_of(0, lane));
      } else {
        put(lane, arithmetic(prim, dtype, lane_of(0, lane), statement_->operands[1] < 0 ? Scalar() : lane_of(1, lane)));
      }
    }
  }

  void shuffle() const {
    const int64_t size = size_of(statement_->dtype);
    const int count = source(0).lanes;
    for (int lane = 0; lane < statement_->lanes; ++lane) {
      const int64_t pick = statement_->picked_lane(lane);
      std::memcpy(result_ + lane * size, operand(pick < count ? 0 : 1) + pick % count * size, size);
    }
  }

  void add_dots() const {
    const auto left = static_cast<DType>(statement_->value);
    const DType right = is_floating(left) || size_of(source(2).dtype) > 1 ? left : DType::Int8;
    const int64_t span = 4 / size_of(left);
    for (int lane = 0; lane < statement_->lanes; ++lane) {
      Scalar sum = lane_of(0, lane);
      for (int64_t i = lane * span; i < (lane + 1) * span; ++i) {
        const Scalar product = arithmetic(Prim::Mul, left, Scalar::load(operand(1) + i * size_of(left), left),
                                          Scalar::load(operand(2) + i * size_of(right), right));
        sum = arithmetic(Prim::Add, left, sum, product);
      }
      put(lane, sum);
    }
  }

  void access() const {
    const bool loads = statement_->op == Op::Load;
    const int64_t size = size_of(statement_->dtype);
    const bool is_masked = statement_->operands[2] >= 0;
    const bool is_scattered = source(1).lanes > 1;
    std::byte* const data = loads ? result_ : operand(3);
    const auto copy = [&](int64_t offset, int lane, int count) {
      auto* const memory = reinterpret_cast<std::byte*>(integer(0) + offset * size);
      loads ? std::memcpy(data + lane * size, memory, count * size)
            : std::memcpy(memory, data + lane * size, count * size);
    };
    if (!is_masked && !is_scattered) copy(integer(1), 0, statement_->lanes);
    for (int lane = 0; (is_masked || is_scattered) && lane < statement_->lanes; ++lane) {
      if (!is_masked || operand(2)[lane] != std::byte{0}) {
        copy(is_scattered ? lane_of(1, lane).to_int() : integer(1) + lane, lane, 1);
      } else if (loads) {
        std::memset(data + lane * size, 0, size);
      }
    }
  }

  const NestInterpreter& program_;
  const Nest::Statement* statements_ = program_.nest_.statements.data();
  std::byte* frame_;
  const Nest::Statement* statement_ = nullptr;
  std::byte* result_ = nullptr;
};

NestInterpreter::NestInterpreter(Nest nest) : nest_(std::move(nest)), partners_(nest_.statements.size()) {
  std::vector<int> open;
  for (const Nest::Statement& statement : nest_.statements) {
    const auto index = static_cast<int>(places_.size());
    const bool is_scratch = statement.op == Op::Scratch;
    places_.push_back(round_up(frame_bytes_, is_scratch ? Buffer::kAlignment : int64_t{sizeof(int64_t)}));
    frame_bytes_ = places_.back() + (is_scratch ? Buffer::kAlignment + statement.value : bytes_of(statement));
    if (statement.op == Op::For || statement.op == Op::If) open.push_back(index);
    if (statement.op == Op::Land) partners_[statement.operands[0]] = index;
    if (statement.op != Op::End) continue;
    partners_[index] = open.back();
    partners_[open.back()] = index;
    open.pop_back();
  }
}

void NestInterpreter::run(const int64_t* arguments, int64_t begin, int64_t end, int replaced,
                          int64_t replacement) const {
  thread_local Ref<Buffer> frame;
  if (!frame || frame->size() < frame_bytes_) frame = Buffer::allocate(frame_bytes_);
  Run run(*this, frame->data());
  for (int index = 0; index < std::ssize(nest_.statements); ++index) {
    const Nest::Statement& statement = nest_.statements[index];
    if (statement.op > Op::TaskEnd) {
      index = run.execute(index);
      continue;
    }
    const int64_t word = statement.op == Op::TaskBegin ? begin
                         : statement.op == Op::TaskEnd ? end
                         : statement.value == replaced ? replacement
                                                       : arguments[statement.value];
    std::memcpy(run.value(index), &word, size_of(statement.dtype));
  }
}

}  // namespace rl
