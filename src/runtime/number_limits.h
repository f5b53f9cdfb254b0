#pragma once

#include <cstdint>

// Where the processor's arithmetic stops being Python's. Beyond these, the interpreter's operators
// (ops/python/numbers.cpp) take a slower way or raise, and a loop's machine code (vm/number_code.cpp) leaves the round
// to the interpreter.
namespace rl {

// Every int up to this magnitude is exactly a float.
inline constexpr int64_t kLargestExactInt = int64_t{1} << 53;
// A float is within the range of ints if it is below this, and not below its negative.
inline constexpr double kIntBound = 0x1p63;
// The processor takes a larger count modulo 64.
inline constexpr int64_t kLargestShift = 63;

}  // namespace rl
