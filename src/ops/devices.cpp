// Devices and dtypes as values.
#include "ops/define.h"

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

Value is_signed(const Value& dtype) { return dtype.as_dtype() != DType::UInt8 && dtype.as_dtype() != DType::Bool; }

const Operators operators{
    {"device(Device type, int? index=None) -> Device", make_device},
    {"attribute::index(Device self) -> int?", device_index},
    {"prim::index(Device self) -> int?", device_index},
    {"attribute::type(Device self) -> str", device_type},
    {"script::type(Device self) -> str", device_type},
    {"attribute::is_floating_point(ScalarType self) -> bool",
     +[](const Value& dtype) -> Value { return is_floating(dtype.as_dtype()); }},
    {"attribute::is_complex(ScalarType self) -> bool", +[](const Value& /*dtype*/) -> Value { return false; }},
    {"attribute::is_signed(ScalarType self) -> bool", is_signed},
    {"attribute::itemsize(ScalarType self) -> int",
     +[](const Value& dtype) -> Value { return size_of(dtype.as_dtype()); }},
};

}  // namespace
}  // namespace rl
