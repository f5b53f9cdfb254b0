// Operators that only TorchScript's compiler and PyTorch's own scripted Python write into an archive.
#include "autograd/tape.h"
#include "graph/devices.h"
#include "graph/recorder.h"
#include "ops/python/python.h"
#include "ops/tensor/creation.h"
#include "ops/tensor/random.h"
#include "runtime/host.h"
#include "runtime/placement.h"
#include "runtime/script_versions.h"

namespace rl {
namespace {

Value nothing() { return {}; }
Value never() { return false; }
Value same(const Value& value) { return value; }

Value attribute(const Value& owner, std::string_view name) { return get_attribute(owner, Symbol(name)); }

Value module_at(const Value& container, const Value& key) {
  if (key.is_str()) {
    std::optional<Value> module = find_attribute(container, Symbol(key.as_str()));
    if (!module) fail_as(kKeyError, "{}", repr(key));
    return *module;
  }
  std::vector<Value> modules;
  while (std::optional<Value> next = find_attribute(container, Symbol(std::to_string(modules.size())))) {
    modules.push_back(std::move(*next));
  }
  return modules[wrap_index(key.as_int(), modules.size(), "ModuleList")];
}

// An int and a float give a float, whichever of them wins. The second wins a tie, or if either is a NaN.
template <bool largest>
Value extreme(const Value& a, const Value& b) {
  const auto beats = [](const Value& x, const Value& y) { return largest ? less(y, x) : less(x, y); };
  if (a.is_float() || b.is_float()) return beats(a.as_float(), b.as_float()) ? a.as_float() : b.as_float();
  if (!a.is_list() || !b.is_list()) return beats(a, b) ? a : b;
  const auto [x, y] = std::ranges::mismatch(a.items(), b.items(), equal);
  const bool differ = x != a.items().end() && y != b.items().end();
  return (differ ? beats(*x, *y) : beats(a.items().size(), b.items().size())) ? a : b;
}

Value without_gradients(std::string_view op, std::vector<Value> arguments) {
  const GradModeScope mode(false);
  return call_operator(op, std::move(arguments));
}

// That of its first tensor, among its attributes and its submodules'.
std::optional<Device> device_of_module(const Value& value, int depth = 8) {
  if (value.is_tensor()) return value.as_stored_tensor().device();
  auto* module = depth > 0 ? value.object_as<Object>() : nullptr;
  const std::optional<Outline> outline = module ? module->outline() : std::nullopt;
  if (!outline) return std::nullopt;
  for (const Outline::Member& member : outline->members) {
    const Value attribute = module->find_attribute(member.name).value_or(Value());
    if (const std::optional<Device> found = device_of_module(attribute, depth - 1)) return found;
  }
  return std::nullopt;
}

// A model that was made on an accelerator names it in its code, wherever its tensors are loaded. The name stands for
// the device of the function's arguments, or else of its module.
Value device_at_hand(Device named, Rest arguments) {
  if (named == Device::Meta || without_index(named) == Device::Cpu || find_foreign(arguments)) return named;
  if (!are_gpus_in_use() || arguments.empty()) return Device::Cpu;
  const Device device = find_gpu(arguments);
  return is_gpu(device) ? device : device_of_module(arguments[0]).value_or(Device::Cpu);
}

Value cuda_at_hand(const Value& x, Rest arguments) {
  if (!x.is_tensor() || is_gpu(x.as_stored_tensor().device())) return x;
  const Device device = device_at_hand(Device::Cuda, arguments).as_device();
  return index_of(device) < 0 ? x : placed_on(device, x);
}

Value autocast_dtype(const std::string& device) {
  const Autocast* mode = Recorder::current().mode.autocast.of(device);
  return static_cast<int64_t>(mode ? mode->dtype : DType::Float16);
}

const PythonOperators builtins{
    {"prim::TupleIndex(tuple tup, int i) -> Any",
     +[](const Value& tuple, const Value& index) { return call_operator("aten::__getitem__", {tuple, index}); }},
    {"prim::StringIndex(str string, int index) -> str",
     +[](const Value& text, const Value& index) {
       Value arguments[] = {text, index};
       return find_operator("aten::__getitem__", {.archive_version = kNewestArchiveVersion}).call({arguments});
     }},
    {"prim::ModuleContainerIndex(Any self, Any key) -> Any", module_at, kImpure},
    {"prim::EnumName(Any enum) -> str", +[](const Value& member) { return attribute(member, "name"); }},
    {"prim::EnumValue(Any enum) -> Any", +[](const Value& member) { return attribute(member, "value"); }},
    {"prim::rangelist(int n) -> int[]", +[](int64_t count) { return collect(Value::range(0, count, 1)); }},
    {"prim::script_min(int a, int b) -> int", extreme<false>, kTotal},
    {"prim::script_min(Scalar a, Scalar b) -> Scalar", extreme<false>, kTotal},
    {"prim::script_min(Any a, Any b) -> Any", extreme<false>},
    {"prim::script_max(int a, int b) -> int", extreme<true>, kTotal},
    {"prim::script_max(Scalar a, Scalar b) -> Scalar", extreme<true>, kTotal},
    {"prim::script_max(Any a, Any b) -> Any", extreme<true>},
    // To TorchScript a dtype is an int.
    {"script::result_type(Operand tensor, Operand other) -> int",
     +[](const Operand& a, const Operand& b) { return static_cast<int64_t>(result_type(a, b)); }},
    {"script::promote_types(ScalarType type1, ScalarType type2) -> int",
     +[](DType a, DType b) { return static_cast<int64_t>(promote_types(a, b)); }},
    {"script::__round_to_zero_floordiv(int a, int b) -> int",
     +[](int64_t a, int64_t b) {
       if (b == 0) fail_as(kZeroDivisionError, "integer division by zero");
       return b == -1 ? checked_subtract(0, a) : a / b;
     }},
    {"script::_infer_size(int[] a, int[] b) -> int[]",
     +[](const Value& a, const Value& b) { return call_operator("aten::broadcast_shapes", {a, b}); }},

    // Deferred work runs at once, as forked work does.
    {"prim::awaitable(Any function) -> Any",
     +[](const Value& function) { return call(function, std::vector<Value>()); }, kImpure},
    {"prim::awaitable_nowait(Any self) -> Any", same},
    {"prim::awaitable_wait(Any self) -> Any", same},
    {"prim::IgnoredPythonOp(...) -> NoneType",
     +[] { fail("this function was marked to be ignored, so it was not saved with the model"); }},

    // There is no profiler or log to tell.
    {"profiler::_record_function_enter(str name, str? args=None) -> Any", +[] { return Value(0); }},
    {"profiler::_record_function_enter_new(str name, str? args=None) -> Any", +[] { return Value(0); }},
    {"profiler::_record_function_exit(Any handle) -> NoneType", nothing},
    {"profiler::_call_end_callbacks_on_jit_fut(Any handle, Any future) -> Any",
     +[](const Value& /*handle*/, const Value& future) { return future; }},
    {"prim::AddStatValue(str key, int val) -> NoneType", nothing},

    {"script::is_scripting() -> bool", +[] { return true; }, kTotal},
    {"script::_get_tracing_state() -> bool", never, kTotal},
    {"script::has_torch_function(...) -> bool", never, kTotal},
    {"script::is_vulkan_available() -> bool", never, kTotal},
    {"script::get_autocast_dtype(str device_type) -> int", autocast_dtype, kImpure | kRepeatable},
    {"prim::DeviceAtHand(Device named, ...) -> Device", device_at_hand, kImpure | kRepeatable | kAnyDevices},
    {"prim::CudaAtHand(Any tensor, ...) -> Any", cuda_at_hand, kImpure | kRepeatable | kAnyDevices},
};

const Operators tensor_operators{
    {"prim::is_ipu(Tensor a) -> bool", never, kNoGradient},
    {"prim::is_maia(Tensor a) -> bool", never, kNoGradient},
    {"prim::is_mtia(Tensor a) -> bool", never, kNoGradient},
    {"prim::is_vulkan(Tensor a) -> bool", never, kNoGradient},
    {"prim::is_xla(Tensor a) -> bool", never, kNoGradient},
    {"script::is_pinned(Tensor self, Device? device=None) -> bool", never, kNoGradient},
    {"prim::itemsize(Tensor a) -> int", +[](const Value& x) { return attribute(x, "itemsize"); }, kNoGradient},
    {"prim::nbytes(Tensor a) -> int", +[](const Value& x) { return attribute(x, "nbytes"); }, kNoGradient},
    {"script::is_leaf(Tensor self) -> bool", +[](const Value& x) { return attribute(x, "is_leaf"); },
     kImpure | OnComplex::AsItIs},
    {"script::data(Tensor self) -> Tensor", +[](const Value& x) { return attribute(x, "data"); }, kNoGradient},
    {"script::cuda(Tensor self) -> Tensor", same},
    {"script::pin_memory(Tensor self, Device? device=None) -> Tensor", same},
    {"script::lift_fresh(Tensor self) -> Tensor", same},
    {"script::to(Tensor self, bool non_blocking, bool copy=False) -> Tensor",
     +[](const Value& x, bool /*non_blocking*/, bool copy) { return call_operator("aten::to", {x, {}, false, copy}); }},

    {"script::_tensor_to_list(Tensor self) -> int[]",
     +[](const Value& x) { return call_operator("aten::tolist", {x}); }, kNoGradient},
    {"script::_list_to_tensor(int[] self) -> Tensor",
     +[](const Value& list) { return tensor_from_data(list, DType::Int32); }},
    {"script::_pack_sequence(Tensor output, Tensor batch_sizes, Tensor? sorted_indices, Tensor? unsorted_indices) "
     "-> (Tensor, Tensor, Tensor?, Tensor?)",
     +[](const Value& data, const Value& sizes, const Value& order, const Value& inverse) {
       return Value::tuple({data, sizes, order, inverse});
     },
     kAnyDevices},

    {"script::_no_grad_zero_(Tensor tensor) -> Tensor",
     +[](const Value& x) { return without_gradients("aten::zero_", {x}); }, kImpure | kNoGradient},
    {"script::_no_grad_fill_(Tensor tensor, float val) -> Tensor",
     +[](const Value& x, const Value& value) { return without_gradients("aten::fill_", {x, value}); },
     kImpure | kNoGradient},
    {"script::_no_grad_uniform_(Tensor tensor, float a, float b, Any generator=None) -> Tensor",
     +[](const Value& x, const Value& a, const Value& b, const Value& generator) {
       return (GeneratorScope(generator), without_gradients("aten::uniform_", {x, a, b}));
     },
     kImpure | kNoGradient},
    {"script::_no_grad_normal_(Tensor tensor, float mean, float std, Any generator=None) -> Tensor",
     +[](const Value& x, const Value& a, const Value& b, const Value& generator) {
       return (GeneratorScope(generator), without_gradients("aten::normal_", {x, a, b}));
     },
     kImpure | kNoGradient},
    {"script::_no_grad_embedding_renorm_(Tensor weight, Tensor input, float max_norm, float norm_type) -> Tensor",
     +[](const Value& weight, const Value& indices, const Value& limit, const Value& order) {
       return without_gradients("aten::embedding_renorm_", {weight, indices, limit, order});
     },
     kImpure | kNoGradient},
};

}  // namespace
}  // namespace rl
