// What each instruction computes, as NVIDIA's manual of PTX defines it.
#include <bit>
#include <cmath>

#include "ptx.h"

namespace simulator {
namespace {

using Wide = __int128;

[[noreturn]] void refuse(const Instruction& instruction) { fail("the simulator lacks the form {}", instruction.text); }

uint64_t low_mask(uint64_t bits) { return bits >= 64 ? ~uint64_t{0} : (uint64_t{1} << bits) - 1; }

Wide whole(uint64_t value, Type type) {
  return type.kind == 's' ? Wide{static_cast<int64_t>(extended(value, type))} : Wide{extended(value, type)};
}

double real(uint64_t value, int bits) {
  if (bits == 16) return std::bit_cast<_Float16>(static_cast<uint16_t>(value));
  return bits == 32 ? std::bit_cast<float>(static_cast<uint32_t>(value)) : std::bit_cast<double>(value);
}

// Rounds once, to the nearest. A GPU keeps no NaN's payload in the narrow types.
template <class Number>
uint64_t rounded(Number value, int bits) {
  if (std::isnan(static_cast<double>(value)) && bits < 64) return low_mask(bits - 1);
  if (bits == 16) return std::bit_cast<uint16_t>(static_cast<_Float16>(static_cast<double>(value)));
  return bits == 32 ? std::bit_cast<uint32_t>(static_cast<float>(value))
                    : std::bit_cast<uint64_t>(static_cast<double>(value));
}

uint64_t convert(const Instruction& instruction, uint64_t operand) {
  const Type to = instruction.type;
  const Type from = instruction.source;
  if (instruction.rounding && instruction.rounding != 'n' && !instruction.rounds_to_whole) refuse(instruction);
  if (from.kind != 'f') {
    return to.kind == 'f' ? rounded(whole(operand, from), to.bits) : extended(extended(operand, from), to);
  }
  double value = real(operand, from.bits);
  if (const char way = instruction.rounding; instruction.rounds_to_whole) {
    value = way == 'z'   ? std::trunc(value)
            : way == 'm' ? std::floor(value)
            : way == 'p' ? std::ceil(value)
                         : std::nearbyint(value);
  }
  if (to.kind == 'f') return rounded(value, to.bits);
  if (std::isnan(value)) return from.bits == 64 || to.bits == 64 ? extended(uint64_t{1} << (to.bits - 1), to) : 0;
  const Wide highest = low_mask(to.bits - (to.kind == 's'));
  return static_cast<uint64_t>(
      std::clamp(static_cast<Wide>(std::clamp(value, -1e30, 1e30)), to.kind == 's' ? -highest - 1 : 0, highest));
}

template <class Number>
uint64_t compare(const Instruction& instruction, Number a, Number b) {
  return (instruction.outcomes & (a < b ? kLess : a == b ? kEqual : a > b ? kGreater : kUnordered)) != 0;
}

double extreme(const Instruction& instruction, double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return instruction.keeps_nan ? a + b : std::isnan(a) ? b : a;
  const bool is_less = a < b || (a == b && std::signbit(a));
  return is_less == (instruction.operation == op_min) ? a : b;
}

// Float64 is wide enough that rounding a second time changes nothing, but for a fused multiply and add.
uint64_t compute_real(const Instruction& instruction, double a, double b, double c) {
  const int bits = instruction.type.bits;
  switch (instruction.operation) {
    case op_setp: return compare(instruction, a, b);
    case op_add: return rounded(a + b, bits);
    case op_sub: return rounded(a - b, bits);
    case op_mul: return rounded(a * b, bits);
    case op_div: return rounded(a / b, bits);
    case op_fma: return bits == 32 ? rounded(std::fmaf(a, b, c), bits) : rounded(std::fma(a, b, c), bits);
    case op_neg: return rounded(-a, bits);
    case op_abs: return rounded(std::abs(a), bits);
    case op_min:
    case op_max: return rounded(extreme(instruction, a, b), bits);
    case op_sqrt: return rounded(std::sqrt(a), bits);
    case op_rsqrt: return rounded(1 / std::sqrt(a), bits);
    case op_rcp: return rounded(1 / a, bits);
    case op_ex2: return rounded(std::exp2(a), bits);
    case op_lg2: return rounded(std::log2(a), bits);
    case op_copysign: return rounded(std::copysign(b, a), bits);
    default: refuse(instruction);
  }
}

uint64_t permute_bytes(uint64_t bytes, uint64_t selectors) {
  uint64_t result = 0;
  for (int place = 0; place < 4; ++place, selectors >>= 4) {
    const uint64_t byte = bytes >> (8 * (selectors & 7)) & 0xFF;
    result |= (selectors & 8 ? (byte >> 7) * 0xFF : byte) << (8 * place);
  }
  return result;
}

uint64_t compute_whole(const Instruction& instruction, uint64_t x, uint64_t y, uint64_t z, uint64_t w) {
  const Type type = instruction.type;
  const Wide a = whole(x, type);
  const Wide b = whole(y, type);
  const auto amount = std::min<uint32_t>(y, 64);
  const uint64_t pair = y << 32 | static_cast<uint32_t>(x);
  const auto product = [&] { return static_cast<unsigned __int128>(a) * b >> (instruction.is_high ? type.bits : 0); };
  switch (instruction.operation) {
    case op_setp: return compare(instruction, a, b);
    case op_add: return x + y;
    case op_sub: return x - y;
    case op_mul: return product();
    case op_mad: return product() + z;
    // What a division by zero gives is not defined, and it does not trap.
    case op_div: return b == 0 ? -1 : a / b;
    case op_rem: return b == 0 ? -1 : a % b;
    case op_neg: return -x;
    case op_abs: return a < 0 ? -a : a;
    case op_min: return std::min(a, b);
    case op_max: return std::max(a, b);
    case op_and: return x & y;
    case op_or: return x | y;
    case op_xor: return x ^ y;
    case op_not: return ~x;
    case op_shl: return amount == 64 ? 0 : x << amount;
    case op_shr: return a >> amount;
    case op_shf: return instruction.is_left ? pair << (z & 31) >> 32 : pair >> (z & 31);
    case op_popc: return std::popcount(extended(x, type));
    case op_clz: return std::countl_zero(extended(x, type)) - (64 - type.bits);
    case op_prmt: return permute_bytes(pair, z);
    case op_bfe: return (z & 0xFF) == 0 ? 0 : extended(a >> amount, {type.kind, static_cast<int>(z & 0xFF)});
    case op_bfi: return (y & ~(low_mask(w & 0xFF) << (z & 63))) | (x & low_mask(w & 0xFF)) << (z & 63);
    default: refuse(instruction);
  }
}

}  // namespace

uint64_t extended(uint64_t value, Type type) {
  const int spare = std::max(64 - type.bits, 0);
  return type.kind == 's' ? static_cast<int64_t>(value << spare) >> spare : value << spare >> spare;
}

uint64_t compute(const Instruction& instruction, uint64_t a, uint64_t b, uint64_t c, uint64_t d) {
  const int bits = instruction.type.bits;
  if (instruction.operation == op_cvt) return convert(instruction, a);
  if (instruction.operation == op_selp) return c & 1 ? a : b;
  return instruction.type.kind == 'f' ? compute_real(instruction, real(a, bits), real(b, bits), real(c, bits))
                                      : compute_whole(instruction, a, b, c, d);
}

}  // namespace simulator
