#include "runtime/placement.h"

#include <algorithm>

#include "graph/devices.h"
#include "runtime/complex.h"
#include "runtime/containers.h"

namespace rl {
namespace {

// As deep as a subscript such as x[[i, j], 0] goes.
void add_tensors(const Value& value, std::vector<Tensor>& tensors, int depth = 2) {
  if (value.is_tensor()) tensors.push_back(value.as_stored_tensor());
  if (!value.is_sequence() || depth == 0) return;
  for (const Value& item : value.items()) add_tensors(item, tensors, depth - 1);
}

// Otherwise a tensor only stands for its number, as in x.view(count).
bool takes_tensors(const Type& type) {
  using enum Type::Kind;
  if (!type.items.empty()) return std::ranges::any_of(type.items, takes_tensors);
  return type.kind != Int && type.kind != Float && type.kind != Scalar && type.kind != None;
}

void check_one_device(const Schema& schema, Traits traits, std::span<const Tensor> tensors, Device device) {
  const bool takes_cpu_tensors = traits.has(kTakesCpuTensors) && is_gpu(tensors[0].device());
  for (const Tensor& x : tensors) {
    if (x.device() == device || (!is_gpu(x.device()) && (takes_cpu_tensors || outline_of(x).rank() == 0))) continue;
    // So that the host, which knows every exception, has the last word.
    fail_as(kUnsupported, "{}: expected all tensors to be on the same device, but found {} and {}",
            schema_name(schema.text), device, x.device());
  }
}

}  // namespace

int find_device_argument(const Schema& schema) {
  const auto found = std::ranges::find_if(schema.arguments, [](const Schema::Argument& argument) {
    return argument.name == "device" && accepts(argument.type, Device::Cpu, false);
  });
  const bool makes_tensor = schema.result.kind == Type::Kind::Tensor;
  return makes_tensor && found != schema.arguments.end() ? static_cast<int>(found - schema.arguments.begin()) : -1;
}

Device choose_device(const Schema& schema, Traits traits, std::span<const Value* const> arguments,
                     std::span<const Value> rest, const Value* wanted) {
  if (wanted && !wanted->is_none()) return usable_device(wanted->as_device());
  const auto is_operand = [&](size_t index) { return takes_tensors(schema.arguments[index].type); };
  if (wanted || traits.has(kAnyDevices)) {
    // The ends of a range say nothing of where it goes.
    const bool is_model =
        !arguments.empty() && arguments[0]->is_tensor() && is_operand(0) && schema.arguments[0].name != "start";
    return is_model ? arguments[0]->as_stored_tensor().device() : Device::Cpu;
  }
  std::vector<Tensor> tensors;
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (is_operand(index)) add_tensors(*arguments[index], tensors);
  }
  for (const Value& argument : rest) add_tensors(argument, tensors);
  const Device device = device_of(tensors);
  // One operator may hand another its own tables.
  if (is_gpu(device) && DeviceScope::current() != device) check_one_device(schema, traits, tensors, device);
  return device;
}

Value placed_on(Device device, const Value& value, std::span<const Value* const> arguments,
                std::span<const Value> rest) {
  if (value.is_sequence()) {
    std::vector<Value> items;
    for (const Value& item : value.items()) {
      items.push_back(item.is_tensor() ? placed_on(device, item, arguments, rest) : item);
    }
    if (std::ranges::equal(items, value.items(), &Value::is)) return value;
    return value.is_list() ? Value::list(std::move(items)) : Value::tuple(std::move(items), value.as_tuple().type);
  }
  if (!value.is_tensor() || value.as_stored_tensor().device() == device) return value;
  const Tensor x = value.as_any_tensor();
  std::vector<Tensor> given;
  for (const Value* argument : arguments) add_tensors(*argument, given);
  for (const Value& argument : rest) add_tensors(argument, given);
  if (std::ranges::any_of(given, [&](const Tensor& other) { return &other.storage() == &x.storage(); })) return value;
  return from_pairs(to_device(x, device), domain_of(x));
}

Device find_gpu(std::span<const Value> values) {
  std::vector<Tensor> tensors;
  for (const Value& value : values) add_tensors(value, tensors);
  return device_of(tensors);
}

}  // namespace rl
