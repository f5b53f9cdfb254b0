// Devices and dtypes as values.
#include "ops/define.h"

namespace rl {
namespace {

Value device_type(const Value& device) { return std::string(to_text(device.as_device())); }

Value is_signed(const Value& dtype) { return dtype.as_dtype() != DType::UInt8 && dtype.as_dtype() != DType::Bool; }

const Operators operators{
    {"device(Device type, int? index=None) -> Device",
     +[](const Value& device) -> Value { return device.as_device(); }},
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
