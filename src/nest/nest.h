#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "base/hash.h"
#include "base/scalar.h"
#include "graph/primitive.h"

namespace rl {

class Nest;

// A value in a loop nest: one element, or a vector of them. Addresses are int64.
struct Reg {
  explicit operator bool() const { return nest != nullptr; }
  DType dtype() const;
  int lanes() const;
  // A constant of the same type.
  Reg like(Scalar value) const;

  Nest* nest = nullptr;
  int id = -1;
};

// A kernel as explicit loops over explicit vectors, for a back end to translate statement by statement. The methods
// append statements. For example, this doubles `count` floats in place, with a masked tail:
//
//   nest.vector_loop(nest.constant(0), count, 8, [&](Reg i, Reg mask) {
//     nest.store(data, i, nest.load(DType::Float32, 8, data, i, mask) * 2.0, mask);
//   });
class Nest {
 public:
  enum class Op : uint8_t {
    Argument,   // the kernel's argument number `value`
    TaskBegin,  // the range of tasks to run
    TaskEnd,
    Constant,   // with the bits `value` in each lane
    Apply,      // prim(operands...), with the meaning that it has in a graph
    Splat,      // (element)
    LaneIndex,  // 0, 1, 2...
    Part,       // (vector): the subvector that starts at lane `value`
    Zip,        // (a, b): interleaves their low halves, or their high halves if `value` is 1
    Alternate,  // (a, b): the even lanes of a, and then the odd ones of b
    Reverse,    // (vector)
    Spread,     // (vector): each aligned group of n lanes takes its lane i, where `value` is n + i and n a power of two
    // (sums, word, elements): each lane adds the products of the narrow numbers in the int32 `word`, which have the
    // dtype `value`, with as many of the elements, of which there are that many for each lane
    Dot,
    Lane,      // (vector): extracts lane `value`
    SetLane,   // (vector, element): replaces lane `value`
    Load,      // (address, offset in elements, mask); a vector of offsets gathers
    Store,     // (address, offset, mask, value)
    Prefetch,  // (address): into the second-level cache, unless `value` is kReadOnce
    Scratch,   // the address of `value` aligned bytes of stack
    Variable,
    Get,        // (variable)
    Set,        // (variable, value)
    Call,       // (address of a function, three int64 arguments)
    For,        // (begin, end, step); its result is the loop index
    If,         // (condition)
    End,        // of the innermost For or If
    Label,      // a place to jump to
    Land,       // (label): places the label here; the statement before must not fall through
    Jump,       // (label, condition), where the condition may be absent
    Overflows,  // (a, b): whether prim(a, b) overflows, on signed integers
    // The rest are for a GPU, where a nest is the work of one thread. Its vectors are only loaded and stored, and must
    // be aligned.
    ThreadIndex,  // within its block
    BlockIndex,
    Barrier,          // waits for the block's other threads
    Shuffle,          // (int32, lane): that of another lane of the warp, all of whose lanes must come here
    LoadShared,       // (index): from the block's shared memory, which has 8 bytes for each thread
    StoreShared,      // (index, value)
    RacingStore,      // (address, offset, value): other threads may store there too, and any may win
    AtomicAdd,        // (address, offset, value)
    CompareExchange,  // (address, offset, expected, desired): gives what was there
  };

  // Data that should not push other data out of the caches.
  static constexpr int64_t kReadOnce = 1;

  struct Statement {
    // For a shuffle: the lane that this one takes, counting on from the first operand into the second.
    int64_t picked_lane(int lane) const;

    Op op;
    DType dtype = DType::Int64;
    int lanes = 1;
    int operands[4] = {-1, -1, -1, -1};
    int64_t value = 0;
    Prim prim = Prim::Copy;
  };

  Reg add(Op op, DType dtype, int lanes, std::initializer_list<Reg> operands = {}, int64_t value = 0);
  Reg argument(int index) { return add(Op::Argument, DType::Int64, 1, {}, index); }
  Reg constant(Scalar value, DType dtype = DType::Int64, int lanes = 1);
  // Scalar operands are splatted to the width of the vector ones. `dtype` is used only as the target of a cast.
  Reg apply(Prim prim, std::initializer_list<Reg> operands, DType dtype = DType::Bool);
  Reg splat(Reg value, int lanes);
  Reg lane_index(DType dtype, int lanes) { return add(Op::LaneIndex, dtype, lanes); }
  // Horizontal reduction: combines the two halves of the vector until `lanes` lanes are left.
  Reg fold(Prim combiner, Reg vector, int lanes = 1);
  // Reduces N vectors of N lanes to one vector, whose lane i is the reduction of rows[i].
  Reg fold_each(Prim combiner, std::vector<Reg> rows);

  // Transposes N vectors of N lanes.
  std::vector<Reg> transpose(std::vector<Reg> rows);

  Reg load(DType dtype, int lanes, Reg address, Reg offset, Reg mask = {});
  void store(Reg address, Reg offset, Reg value, Reg mask = {});
  // Lane by lane, which is faster than the processor's own gather and scatter.
  Reg load_strided(DType dtype, int lanes, Reg address, Reg offset, Reg stride);
  void store_strided(Reg address, Reg offset, Reg stride, Reg value);
  Reg scratch(int64_t bytes) { return add(Op::Scratch, DType::Int64, 1, {}, bytes); }

  Reg variable(Reg initial);
  Reg get(Reg variable) { return add(Op::Get, variable.dtype(), variable.lanes(), {variable}); }
  void set(Reg variable, Reg value);

  Reg overflows(Prim prim, Reg a, Reg b);
  Reg label() { return add(Op::Label, DType::Int64, 1); }
  void land(Reg label) { add(Op::Land, DType::Int64, 1, {label}); }
  void jump(Reg label, Reg condition = {}) { add(Op::Jump, DType::Int64, 1, {label, condition}); }

  void loop(Reg begin, Reg end, Reg step, const std::function<void(Reg index)>& body);
  void when(Reg condition, const std::function<void()>& body);
  // The condition is computed before each round.
  void repeat_while(const std::function<Reg()>& condition, const std::function<void()>& body);
  // Loops over as many whole steps as fit, and returns the index where the remainder starts.
  Reg whole_steps(Reg begin, Reg end, int step, const std::function<void(Reg index)>& body);
  // Calls `body` for whole vectors with no mask, then for what is left with one.
  void vector_loop(Reg begin, Reg end, int lanes, const std::function<void(Reg index, Reg mask)>& body);

  Digest digest() const;

  std::vector<Statement> statements;
  int block_size = 0;  // on a GPU, how many threads a block has
};

std::string to_text(const Nest& nest);

#define RL_REG_OPERATOR(name, prim)                                           \
  inline Reg name(Reg a, Reg b) { return a.nest->apply(Prim::prim, {a, b}); } \
  inline Reg name(Reg a, Scalar b) { return name(a, a.like(b)); }             \
  inline Reg name(Scalar a, Reg b) { return name(b.like(a), b); }
RL_REG_OPERATOR(operator+, Add)
RL_REG_OPERATOR(operator-, Sub)
RL_REG_OPERATOR(operator*, Mul)
RL_REG_OPERATOR(operator/, Div)
RL_REG_OPERATOR(operator%, Rem)
RL_REG_OPERATOR(operator&, And)
RL_REG_OPERATOR(operator|, Or)
RL_REG_OPERATOR(operator<<, Shl)
RL_REG_OPERATOR(operator>>, Shr)
RL_REG_OPERATOR(operator<, Lt)
RL_REG_OPERATOR(equals, Eq)
#undef RL_REG_OPERATOR

inline Reg choose(Reg condition, Reg a, Reg b) { return a.nest->apply(Prim::Select, {condition, a, b}); }
inline Reg fma(Reg a, Reg b, Reg c) { return a.nest->apply(Prim::Fma, {a, b, c}); }
inline Reg convert(Reg value, DType dtype) { return value.nest->apply(Prim::Cast, {value}, dtype); }
inline Reg reinterpret(Reg value, DType dtype) { return value.nest->apply(Prim::Bitcast, {value}, dtype); }
// A NaN in `value` is kept.
inline Reg at_most(Reg value, Reg limit) { return choose(limit < value, limit, value); }
inline Reg at_least(Reg value, Reg limit) { return choose(value < limit, limit, value); }

// A multi-dimensional index that steps through a shape in row-major order. Only the constructor divides.
class Odometer {
 public:
  Odometer(std::vector<Reg> extents, Reg position);

  Reg index(size_t axis) const { return digits_[axis].nest->get(digits_[axis]); }
  void advance() const;
  // A copy with its own variables, which advances independently.
  Odometer copy() const;

 private:
  std::vector<Reg> extents_;
  std::vector<Reg> digits_;
};

}  // namespace rl
