#pragma once

#include <concepts>
#include <cstdint>
#include <string>

#include "base/dtype.h"

namespace rl {

// A bool, a 64-bit integer or a double: a Python number, or one element of a tensor.
class Scalar {
 public:
  Scalar() = default;
  Scalar(bool value) : dtype_(DType::Bool), integer_(value) {}
  template <std::integral T>
  Scalar(T value) : integer_(static_cast<int64_t>(value)) {}
  Scalar(double value) : dtype_(DType::Float64), real_(value) {}

  static Scalar load(const void* element, DType dtype);
  // An element's bytes, held in the low end of a word.
  static Scalar from_bits(int64_t bits, DType dtype) { return load(&bits, dtype); }
  // The ends of a type's range, infinite where it has infinities.
  static Scalar lowest(DType dtype);
  static Scalar highest(DType dtype);

  // Converts as a tensor cast does: floats truncate and integers wrap.
  void store(void* element, DType dtype) const;
  int64_t to_bits(DType dtype) const;

  // Bool, Int64 or Float64.
  DType dtype() const { return dtype_; }
  bool is_floating() const { return dtype_ == DType::Float64; }
  double to_double() const { return is_floating() ? real_ : static_cast<double>(integer_); }
  int64_t to_int() const { return is_floating() ? truncate(real_, DType::Int64) : integer_; }
  bool to_bool() const { return is_floating() ? real_ != 0 : integer_ != 0; }

  // NaN and values out of range give the lowest int64, or int32 for narrower types, as in PyTorch on x86.
  static int64_t truncate(double value, DType dtype);

 private:
  DType dtype_ = DType::Int64;
  int64_t integer_ = 0;
  double real_ = 0;
};

std::string to_text(const Scalar& scalar);

float half_to_float(uint16_t bits, DType dtype);
uint16_t float_to_half(float value, DType dtype);

}  // namespace rl
