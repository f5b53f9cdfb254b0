#include "base/scalar.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/text.h"

namespace rl {
namespace {

static_assert(std::endian::native == std::endian::little, "an element is kept in the low bytes of a word");

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class T>
T read(const void* element) {
  T value;
  std::memcpy(&value, element, sizeof(T));
  return value;
}

template <class T>
void write(void* element, T value) {
  std::memcpy(element, &value, sizeof(T));
}

uint32_t shift_to_nearest_even(uint32_t bits, int dropped) {
  return (bits + (1U << (dropped - 1)) - 1 + ((bits >> dropped) & 1)) >> dropped;
}

}  // namespace

float half_to_float(uint16_t bits, DType dtype) {
  if (dtype == DType::BFloat16) return std::bit_cast<float>(uint32_t{bits} << 16);
  const uint32_t magnitude = bits & 0x7FFFU;
  // No step meets a subnormal float, which the processor may have been told to flush to zero.
  const float value = magnitude < 0x400
                          ? static_cast<float>(magnitude) * 0x1p-24F
                          : std::bit_cast<float>((magnitude << 13) + ((magnitude < 0x7C00 ? 112U : 224U) << 23));
  return bits & 0x8000 ? -value : value;
}

uint16_t float_to_half(float value, DType dtype) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (dtype == DType::BFloat16) return std::isnan(value) ? 0x7FC0 : shift_to_nearest_even(bits, 16);
  const uint32_t sign = (bits >> 16) & 0x8000;
  const float magnitude = std::abs(value);
  if (std::isnan(value)) return sign | 0x7E00;
  if (magnitude >= 65520.0F) return sign | 0x7C00;
  if (magnitude < 0x1p-14F) return sign | static_cast<uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  return sign | shift_to_nearest_even((bits & 0x7FFFFFFF) - (112U << 23), 13);
}

Scalar Scalar::load(const void* element, DType dtype) {
  switch (dtype) {
    case DType::Bool: return read<uint8_t>(element) != 0;
    case DType::UInt8: return read<uint8_t>(element);
    case DType::Int8: return read<int8_t>(element);
    case DType::Int16: return read<int16_t>(element);
    case DType::Int32: return read<int32_t>(element);
    case DType::Int64: return read<int64_t>(element);
    case DType::Float32: return static_cast<double>(read<float>(element));
    case DType::Float64: return read<double>(element);
    default: return static_cast<double>(half_to_float(read<uint16_t>(element), dtype));
  }
}

Scalar Scalar::highest(DType dtype) {
  if (rl::is_floating(dtype)) return kInfinity;
  if (dtype == DType::Bool) return true;
  return dtype == DType::UInt8 ? 255 : INT64_MAX >> (64 - 8 * size_of(dtype));
}

Scalar Scalar::lowest(DType dtype) {
  if (rl::is_floating(dtype)) return -kInfinity;
  if (dtype == DType::Bool) return false;
  return dtype == DType::UInt8 ? 0 : -highest(dtype).to_int() - 1;
}

int64_t Scalar::truncate(double value, DType dtype) {
  const double limit = dtype == DType::Int64 || dtype == DType::UInt8 ? 0x1p63 : 0x1p31;
  return static_cast<int64_t>(std::abs(value) < limit ? value : -limit);
}

void Scalar::store(void* element, DType dtype) const {
  const auto single = [&] { return is_floating() ? static_cast<float>(real_) : static_cast<float>(integer_); };
  const auto whole = [&] { return is_floating() ? truncate(real_, dtype) : integer_; };
  switch (dtype) {
    case DType::Bool: write<uint8_t>(element, to_bool()); break;
    case DType::UInt8:
    case DType::Int8: write(element, static_cast<uint8_t>(whole())); break;
    case DType::Int16: write(element, static_cast<uint16_t>(whole())); break;
    case DType::Int32: write(element, static_cast<uint32_t>(whole())); break;
    case DType::Int64: write(element, whole()); break;
    case DType::Float32: write(element, single()); break;
    case DType::Float64: write(element, to_double()); break;
    default: write(element, float_to_half(single(), dtype));
  }
}

int64_t Scalar::to_bits(DType dtype) const {
  int64_t bits = 0;
  store(&bits, dtype);
  return bits;
}

std::string to_text(const Scalar& scalar) {
  return scalar.is_floating() ? format("{}", scalar.to_double()) : format("{}", scalar.to_int());
}

}  // namespace rl
