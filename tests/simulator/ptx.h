#pragma once

#include <array>
#include <span>

#include "gpu.h"

// The part of PTX that LLVM writes for our kernels. Anything else is refused by name.
namespace simulator {

// clang-format off
#define SIMULATOR_OPERATIONS(X) \
  X(abs) X(add) X(atom) X(bar) X(bfe) X(bfi) X(bra) X(clz) X(copysign) X(cvt) X(cvta) X(div) X(ex2) X(fma) X(ld) X(lg2) \
  X(mad) X(max) X(min) X(mov) X(mul) X(neg) X(popc) X(prmt) X(rcp) X(rem) X(ret) X(rsqrt) X(selp) X(setp) X(shf) X(shfl) \
  X(shl) X(shr) X(sqrt) X(st) X(sub) X(and) X(or) X(xor) X(not)
// clang-format on

#define SIMULATOR_NAME(name) op_##name,
enum Operation : uint8_t { SIMULATOR_OPERATIONS(SIMULATOR_NAME) };
#undef SIMULATOR_NAME

struct Type {
  char kind = 0;  // 'b', 'u', 's', 'f' or 'p'
  int bits = 0;
};

// Sets of the outcomes less, equal, greater and unordered.
enum Outcome : uint8_t { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

struct Instruction {
  Operation operation;
  Type type = {};    // of the result
  Type source = {};  // of a conversion's operand
  // Places in a thread's registers, where constants and parameters lie too. A list in braces is spread out.
  std::vector<int> operands = {};
  int list_length = 0;
  bool list_is_first = false;
  int64_t offset = 0;  // of an address, or the place that a branch goes to
  int guard = -1;
  bool is_negated = false;
  uint8_t outcomes = 0;  // for which a comparison holds
  char rounding = 0;     // 'n', 'z', 'm' or 'p'
  bool rounds_to_whole = false;
  bool is_shared = false;
  bool is_parameter = false;
  bool is_volatile = false;
  bool is_wide = false;
  bool is_high = false;
  bool is_left = false;
  bool is_exchange = false;
  bool keeps_nan = false;
  std::string text = {};
};

struct Kernel {
  // The first registers. The parameters follow.
  enum Special : uint8_t { kThread, kBlock, kSpecials };

  std::string name;
  int parameter_count = 0;
  unsigned most_threads = 1024;
  size_t shared_bytes = 0;
  std::vector<uint64_t> registers = std::vector<uint64_t>(kSpecials);  // as a thread starts
  std::vector<Instruction> instructions;
};

// One kernel, whose parameters have 64 bits.
Kernel parse(const std::string& ptx);

// The result of an instruction that only computes.
uint64_t compute(const Instruction& instruction, uint64_t a, uint64_t b, uint64_t c, uint64_t d);
// To 64 bits, by its sign or with zeros.
uint64_t extended(uint64_t value, Type type);

void run(const Kernel& kernel, unsigned blocks, unsigned threads, std::span<const uint64_t> parameters);

}  // namespace simulator
