#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace rl {

// The numbers are PyTorch's, as archives store them. No storage has a complex or a quantized dtype: see
// runtime/complex.h and runtime/quantized.h.
enum class DType : uint8_t {
  UInt8 = 0,
  Int8 = 1,
  Int16 = 2,
  Int32 = 3,
  Int64 = 4,
  Float16 = 5,
  Float32 = 6,
  Float64 = 7,
  Complex64 = 9,
  Complex128 = 10,
  Bool = 11,
  QInt8 = 12,
  QUInt8 = 13,
  QInt32 = 14,
  BFloat16 = 15,
  QUInt4x2 = 16,
};

constexpr bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }
constexpr bool is_floating(DType dtype) { return is_half(dtype) || dtype == DType::Float32 || dtype == DType::Float64; }
constexpr bool is_integer(DType dtype) { return dtype <= DType::Int64; }
constexpr bool is_complex(DType dtype) { return dtype == DType::Complex64 || dtype == DType::Complex128; }
constexpr bool is_quantized(DType dtype) { return dtype >= DType::QInt8 && dtype != DType::BFloat16; }

// The dtype of a complex number's parts. Any other stays as it is.
constexpr DType part_type(DType dtype) {
  return dtype == DType::Complex64 ? DType::Float32 : dtype == DType::Complex128 ? DType::Float64 : dtype;
}
// The narrowest complex dtype that holds a floating one.
constexpr DType complex_type(DType dtype) {
  return part_type(dtype) == DType::Float64 ? DType::Complex128 : DType::Complex64;
}

constexpr int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::Complex128: return 16;
    case DType::Complex64:
    case DType::Int64:
    case DType::Float64: return 8;
    case DType::QInt32:
    case DType::Int32:
    case DType::Float32: return 4;
    case DType::Int16:
    case DType::Float16:
    case DType::BFloat16: return 2;
    default: return 1;
  }
}

// The type that arithmetic on `dtype` is done in.
constexpr DType compute_type(DType dtype) { return is_half(dtype) ? DType::Float32 : dtype; }

// bool < integer < floating < complex. A value may be written to a tensor of its own category or a higher one.
constexpr int category_of(DType dtype) {
  return is_floating(dtype) ? 2 : is_integer(dtype) ? 1 : is_complex(dtype) ? 3 : 0;
}

DType promote_types(DType a, DType b);

std::string_view to_text(DType dtype);
// Knows PyTorch's aliases too, such as "long" and "double".
std::optional<DType> dtype_named(std::string_view name);
// Only the second takes a quantized dtype.
DType dtype_from_code(int64_t code);
DType any_dtype_from_code(int64_t code);

}  // namespace rl
