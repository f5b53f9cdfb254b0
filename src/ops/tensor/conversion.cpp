// Changes of a tensor's dtype and of its part in gradients, and writes that replace all its elements.
#include "autograd/tape.h"
#include "graph/devices.h"
#include "graph/overlap.h"
#include "graph/recorder.h"
#include "graph/views.h"
#include "ops/complex/complex.h"
#include "ops/define.h"
#include "ops/tensor/creation.h"
#include "ops/tensor/elementwise.h"
#include "ops/tensor/memory_format.h"
#include "runtime/protocol.h"

namespace rl {
namespace {

using FormatCode = std::optional<int64_t>;

Tensor to_dtype(const Tensor& x, std::optional<DType> wanted, bool /*non_blocking*/, bool copy, FormatCode code) {
  const DType dtype = wanted.value_or(x.dtype());
  const MemoryFormat format = memory_format_from_code(code);
  if (dtype == x.dtype() && !copy && (format == MemoryFormat::Preserve || format == apparent_format(x))) return x;
  return copy_like(cast(x, dtype), x, format);
}

Tensor to_place(const Tensor& x, Device device, std::optional<DType> dtype, bool copy, FormatCode code) {
  const Tensor moved = to_device(x, device);
  return to_dtype(moved, dtype, false, copy && moved.impl() == x.impl(), code);
}

Tensor to_other(const Tensor& x, const Tensor& other, bool /*non_blocking*/, bool copy, FormatCode code) {
  return to_place(x, other.device(), other.dtype(), copy, code);
}

// This and the next run in the scope of the device that is asked for.
Tensor to_named_device(const Tensor& x, const Value& /*device*/, std::optional<DType> dtype, bool /*non_blocking*/,
                       bool copy, FormatCode code) {
  return to_place(x, DeviceScope::current(), dtype, copy, code);
}

Tensor to_options(const Tensor& x, std::optional<DType> dtype, const Value& layout, const Value& /*device*/,
                  const Value& pin_memory, bool /*non_blocking*/, bool copy, FormatCode code) {
  check_placement(layout, pin_memory);
  return to_place(x, DeviceScope::current(), dtype, copy, code);
}

// From Python, an int names an accelerator. Only in archives is it a dtype.
Device gpu_named(const Value& device) {
  const Device named = device.is_none() ? Device::Cuda : device.as_device();
  if (!is_gpu(named)) fail("cuda: '{}' is not a CUDA device", named);
  return usable_device(named);
}

Tensor to_numbered_gpu(const Tensor& x, const Value& index, std::optional<DType> dtype, bool /*non_blocking*/,
                       bool copy) {
  return to_place(x, gpu_named(index), dtype, copy, std::nullopt);
}

Tensor to_gpu(const Tensor& x, const Value& device, bool /*non_blocking*/, FormatCode code) {
  return to_place(x, gpu_named(device), std::nullopt, false, code);
}

template <DType dtype>
Tensor to(const Tensor& x, FormatCode code) {
  return to_dtype(x, dtype, false, false, code);
}

template <DType dtype>
Tensor legacy_cast(const Tensor& x) {
  return to<dtype>(x, std::nullopt);
}

Tensor set_requires_grad(const AnyTensor& x, bool wanted) {
  if (wanted && x.impl()->requires_grad) return x;
  Recorder::current().before_effect();
  const Edge edge = edge_of(x);
  if (edge && !wanted && (!x.impl()->requires_grad || edge.source->is_computed)) {
    fail("only a leaf can stop requiring grad; use detach()");
  }
  return edge && wanted ? Tensor(x) : with_requires_grad(x, wanted);
}

Tensor detach_in_place(const AnyTensor& x) {
  Recorder::current().before_effect();
  forget_history(x);
  return x;
}

Tensor copy_into(const Tensor& x, const Operand& source) {
  check_overlap("copy_", x, source, Reading::Copies);
  assign(x, source);
  return x;
}

Tensor fill(const Tensor& x, const Operand& value) {
  if (value.rank() != 0) fail("fill_: the value must have no dimensions, but it has shape {}", value.sizes());
  if (value.is_number()) check_fits("fill_", value.item(), x.dtype());
  assign(x, value);
  return x;
}

using TypeName = std::pair<DType, std::string_view>;

constexpr TypeName kTypeNames[] = {
    {DType::Float64, "Double"}, {DType::Float32, "Float"}, {DType::Float16, "Half"}, {DType::BFloat16, "BFloat16"},
    {DType::Int64, "Long"},     {DType::Int32, "Int"},     {DType::Int16, "Short"},  {DType::Int8, "Char"},
    {DType::UInt8, "Byte"},     {DType::Bool, "Bool"},
};

std::string legacy_name(const TypeName& type, Device device) {
  return format("torch.{}{}Tensor", is_gpu(device) ? "cuda." : "", type.second);
}

Value name_of_type(const Tensor& x) {
  return legacy_name(*std::ranges::find(kTypeNames, x.dtype(), &TypeName::first), x.device());
}

Tensor to_named_type(const Tensor& x, const std::string& name) {
  for (const TypeName& type : kTypeNames) {
    if (name == legacy_name(type, Device::Cpu)) return to_place(x, Device::Cpu, type.first, false, std::nullopt);
    if (name != legacy_name(type, Device::Cuda)) continue;
    return to_place(x, is_gpu(x.device()) ? x.device() : gpu_named({}), type.first, false, std::nullopt);
  }
  fail_as(name.starts_with("torch.") ? kUnsupported : kValueError, "type: '{}' is not supported", name);
}

// A class such as torch.FloatTensor. torch.Tensor stands for the default dtype.
Tensor to_class(const Tensor& x, const Value& type) {
  const auto* callable = type.object_as<Callable>();
  if (!callable) fail_as(kTypeError, "type() takes a dtype, a class of tensors or its name, not {}", type_name(type));
  if (callable->name() == "aten::Tensor") return to_place(x, Device::Cpu, default_dtype(), false, std::nullopt);
  if (callable->as_operator()) fail_as(kValueError, "type: {} is no class of tensors", callable->name());
  return to_named_type(x, format("{}.{}", get_attribute(type, Symbol("__module__")).as_str(),
                                 get_attribute(type, Symbol("__name__")).as_str()));
}

const Operators operators{
    {"to(Tensor self, ScalarType? dtype=None, bool non_blocking=False, bool copy=False, int? memory_format=None) "
     "-> Tensor",
     to_dtype},
    {"to(Tensor self, Tensor other, bool non_blocking=False, bool copy=False, int? memory_format=None) -> Tensor",
     to_other, kNoGradient | kAnyDevices},
    {"to(Tensor self, Device? device, ScalarType? dtype=None, bool non_blocking=False, bool copy=False, "
     "int? memory_format=None) -> Tensor",
     to_named_device},
    {"to(Tensor self, ScalarType? dtype=None, int? layout=None, Device? device=None, bool? pin_memory=None, "
     "bool non_blocking=False, bool copy=False, int? memory_format=None) -> Tensor",
     to_options},
    {"method::to(Tensor self, int device, ScalarType? dtype=None, bool non_blocking=False, bool copy=False) -> Tensor",
     to_numbered_gpu, kAnyDevices},
    {"method::cuda(Tensor self, Any device=None, bool non_blocking=False, int? memory_format=None) -> Tensor", to_gpu,
     kAnyDevices},
    {"type_as(Tensor self, Tensor other) -> Tensor",
     +[](const Tensor& x, const Tensor& other) { return to_other(x, other, false, false, std::nullopt); },
     kNoGradient | kMayAlias | kAnyDevices},
    {"method::type(Tensor self, ScalarType dtype, bool non_blocking=False, *, bool copy=False, "
     "int? memory_format=None) -> Tensor",
     to_dtype},
    {"cpu(Tensor self, *, int? memory_format=None) -> Tensor",
     +[](const Tensor& x, FormatCode code) { return to_place(x, Device::Cpu, std::nullopt, false, code); },
     kAnyDevices},

    {"method::double(Tensor self, *, int? memory_format=None) -> Tensor", to<DType::Float64>},
    {"method::float(Tensor self, *, int? memory_format=None) -> Tensor", to<DType::Float32>},
    {"method::half(Tensor self, *, int? memory_format=None) -> Tensor", to<DType::Float16>},
    {"method::bfloat16(Tensor self, *, int? memory_format=None) -> Tensor", to<DType::BFloat16>},
    {"method::long(Tensor self, *, int? memory_format=None) -> Tensor", to<DType::Int64>},
    {"method::int(Tensor self, *, int? memory_format=None) -> Tensor", to<DType::Int32>},
    {"method::short(Tensor self, *, int? memory_format=None) -> Tensor", to<DType::Int16>},
    {"method::char(Tensor self, *, int? memory_format=None) -> Tensor", to<DType::Int8>},
    {"method::byte(Tensor self, *, int? memory_format=None) -> Tensor", to<DType::UInt8>},
    {"method::bool(Tensor self, *, int? memory_format=None) -> Tensor", to<DType::Bool>},
    {"_cast_Double(Tensor self, bool non_blocking=False) -> Tensor", legacy_cast<DType::Float64>},
    {"_cast_Float(Tensor self, bool non_blocking=False) -> Tensor", legacy_cast<DType::Float32>},
    {"_cast_Long(Tensor self, bool non_blocking=False) -> Tensor", legacy_cast<DType::Int64>},
    {"_cast_Int(Tensor self, bool non_blocking=False) -> Tensor", legacy_cast<DType::Int32>},
    {"_cast_Byte(Tensor self, bool non_blocking=False) -> Tensor", legacy_cast<DType::UInt8>},

    {"detach(Tensor self) -> Tensor", detach, kNoGradient},
    {"detach_(Tensor self) -> Tensor", detach_in_place, kImpure | kNoGradient | kChangesMetadata | OnComplex::AsItIs},
    {"attribute::data(Tensor self) -> Tensor", detach, kNoGradient},
    {"assign::requires_grad(Tensor self, bool value) -> Tensor", set_requires_grad,
     kImpure | kRepeatable | kNoGradient | OnComplex::AsItIs},
    {"prim::data(Tensor a) -> Tensor", detach, kNoGradient},
    {"requires_grad_(Tensor self, bool requires_grad=True) -> Tensor", set_requires_grad,
     kImpure | kRepeatable | kNoGradient | kChangesMetadata | OnComplex::AsItIs},

    {"copy_(Tensor self, Operand src, bool non_blocking=False) -> Tensor", copy_into,
     kImpure | kRepeatable | kAnyDevices},
    {"fill_(Tensor self, Operand value) -> Tensor", fill, kImpure | kRepeatable | OnComplex::IntoParts},
    {"zero_(Tensor self) -> Tensor", +[](const Tensor& x) { return copy_into(x, 0); },
     kImpure | kRepeatable | OnComplex::IntoParts},
    {"fill(Tensor self, Operand value) -> Tensor",
     +[](const Tensor& x, const Operand& value) { return fill(copy_like(x, x), value); },
     kReadsValueFirst | OnComplex::IntoParts},
    {"method::type(Tensor self) -> str", name_of_type, kNoGradient},
    {"method::type(Tensor self, str dtype, bool non_blocking=False) -> Tensor", to_named_type, kAnyDevices},
    {"method::type(Tensor self, Any dtype, bool non_blocking=False) -> Tensor", to_class, kAnyDevices},
};

}  // namespace

Tensor detach(const Tensor& x) {
  Tensor result = alias(x);
  forget_history(result);
  return result;
}

}  // namespace rl
