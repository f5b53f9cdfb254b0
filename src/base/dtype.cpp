#include "base/dtype.h"

#include "base/error.h"

namespace rl {
namespace {

// A type's own name comes before its aliases.
constexpr std::pair<std::string_view, DType> kNames[] = {
    {"uint8", DType::UInt8},       {"int8", DType::Int8},           {"int16", DType::Int16},
    {"int32", DType::Int32},       {"int64", DType::Int64},         {"float16", DType::Float16},
    {"float32", DType::Float32},   {"bool", DType::Bool},           {"float64", DType::Float64},
    {"bfloat16", DType::BFloat16}, {"short", DType::Int16},         {"int", DType::Int32},
    {"long", DType::Int64},        {"half", DType::Float16},        {"float", DType::Float32},
    {"double", DType::Float64},    {"complex64", DType::Complex64}, {"complex128", DType::Complex128},
    {"cfloat", DType::Complex64},  {"cdouble", DType::Complex128},  {"qint8", DType::QInt8},
    {"quint8", DType::QUInt8},     {"qint32", DType::QInt32},       {"quint4x2", DType::QUInt4x2},
};

}  // namespace

DType promote_types(DType a, DType b) {
  if (a == b) return a;
  if (is_quantized(a) || is_quantized(b)) fail("the dtypes {} and {} cannot be promoted", a, b);
  if (is_complex(a) || is_complex(b)) return complex_type(promote_types(part_type(a), part_type(b)));
  if (category_of(a) != category_of(b)) return category_of(a) > category_of(b) ? a : b;
  if (size_of(a) != size_of(b)) return size_of(a) > size_of(b) ? a : b;
  // Equally wide, and neither holds the other.
  return is_floating(a) ? DType::Float32 : DType::Int16;
}

std::string_view to_text(DType dtype) {
  for (const auto& [name, named] : kNames) {
    if (named == dtype) return name;
  }
  return "unknown";
}

std::optional<DType> dtype_named(std::string_view name) {
  for (const auto& [known, dtype] : kNames) {
    if (known == name) return dtype;
  }
  return std::nullopt;
}

DType dtype_from_code(int64_t code) {
  const DType dtype = any_dtype_from_code(code);
  if (is_quantized(dtype)) fail_as(kUnsupported, "the dtype {} is not supported here", dtype);
  return dtype;
}

DType any_dtype_from_code(int64_t code) {
  for (const auto& [name, dtype] : kNames) {
    if (static_cast<int64_t>(dtype) == code) return dtype;
  }
  fail_as(kUnsupported, "dtype number {} is not supported", code);
}

}  // namespace rl
