// Devices and dtypes as values.
#include <cmath>

#include "ops/define.h"
#include "ops/tensor/elementwise.h"

namespace rl {
namespace {

Value device_type(const Value& device) {
  const std::string name = to_text(device.as_device());
  return name.substr(0, name.find(':'));
}

Value device_index(const Value& device) {
  const std::string name = to_text(device.as_device());
  const size_t colon = name.find(':');
  return colon == std::string::npos ? Value() : Value(std::stoi(name.substr(colon + 1)));
}

Value make_device(Device device, std::optional<int64_t> index) {
  return index ? device_named(format("{}:{}", device, *index)) : device;
}

Value is_signed(const Value& dtype) {
  return dtype.as_any_dtype() != DType::UInt8 && dtype.as_any_dtype() != DType::Bool;
}

std::vector<Value> float_limits(const Value& given) {
  const DType dtype = given.is_none() ? default_dtype() : part_type(given.as_any_dtype());
  if (!is_floating(dtype)) fail_as(kTypeError, "finfo needs a floating-point dtype, not {}; use iinfo", dtype);
  const double largest = largest_finite(dtype);
  const double eps = std::ldexp(1.0, 1 - significant_bits(dtype));
  const double tiny = std::ldexp(1.0, 1 - std::ilogb(largest));
  const double resolution = std::pow(10.0, std::ceil(std::log10(eps)));
  return {8 * size_of(dtype), -largest, largest, eps, tiny, tiny, resolution, std::string(to_text(dtype))};
}

std::vector<Value> integer_limits(DType dtype) {
  if (!is_integer(dtype)) fail_as(kTypeError, "iinfo needs an integer dtype, not {}", dtype);
  return {8 * size_of(dtype), Scalar::lowest(dtype), Scalar::highest(dtype), std::string(to_text(dtype))};
}

const Operators operators{
    {"device(Device type, int? index=None) -> Device", make_device},
    {"attribute::index(Device self) -> int?", device_index},
    {"prim::index(Device self) -> int?", device_index},
    {"attribute::type(Device self) -> str", device_type},
    {"script::type(Device self) -> str", device_type},
    {"attribute::is_floating_point(ScalarType self) -> bool",
     +[](const Value& dtype) -> Value { return is_floating(dtype.as_any_dtype()); }},
    {"attribute::is_complex(ScalarType self) -> bool",
     +[](const Value& dtype) -> Value { return is_complex(dtype.as_any_dtype()); }},
    {"attribute::is_signed(ScalarType self) -> bool", is_signed},
    {"attribute::itemsize(ScalarType self) -> int",
     +[](const Value& dtype) -> Value { return size_of(dtype.as_any_dtype()); }},
    {"finfo(ScalarType? type=None) -> (int bits, float min, float max, float eps, float tiny, float smallest_normal, "
     "float resolution, str dtype)",
     float_limits},
    {"iinfo(ScalarType type) -> (int bits, int min, int max, str dtype)", integer_limits},
    {"result_type(Operand tensor, Operand other) -> ScalarType",
     +[](const Operand& a, const Operand& b) -> Value { return result_type(a, b); }},
    {"promote_types(ScalarType type1, ScalarType type2) -> ScalarType",
     +[](const Value& a, const Value& b) { return promote_types(a.as_any_dtype(), b.as_any_dtype()); }},
    {"can_cast(ScalarType from_, ScalarType to) -> bool",
     +[](const Value& from, const Value& to) {
       return category_of(from.as_any_dtype()) <= category_of(to.as_any_dtype());
     }},
    {"get_default_dtype() -> ScalarType", +[]() -> Value { return default_dtype(); },
     kImpure | kRepeatable | kNeedsRunTime},
};

}  // namespace
}  // namespace rl
