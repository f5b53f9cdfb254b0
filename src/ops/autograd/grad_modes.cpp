// torch.no_grad() and its kin, and the questions about PyTorch's modes.
#include "ops/autograd/grad_modes.h"

#include "autograd/grad_mode.h"
#include "graph/devices.h"
#include "graph/recorder.h"
#include "ops/complex/complex.h"
#include "ops/python/python.h"
#include "runtime/host_autograd.h"
#include "runtime/protocol.h"

namespace rl {
namespace {

struct GradSwitch final : Object {
  GradSwitch(bool enables, std::optional<bool> infers) : enables(enables), infers(infers) {}
  std::string type_name() const override { return "grad_mode"; }

  void enter() {
    if (!std::exchange(is_entered, true)) previous = GradMode::current();
    GradMode{enables, infers.value_or(in_inference_mode())}.make_current();
  }

  bool enables;
  std::optional<bool> infers;
  bool is_entered = false;
  GradMode previous;
};

Value grad_switch(bool enables, std::optional<bool> infers = std::nullopt) {
  return make_ref<GradSwitch>(enables, infers);
}

// It acts at once, with or without a `with`.
Value set_grad_enabled(bool enables) {
  Recorder::current().before_effect();
  const auto mode = make_ref<GradSwitch>(enables, std::nullopt);
  mode->enter();
  return mode;
}

Value is_inference(const AnyTensor& x) {
  return HostAutograd::current().is_inference(x).value_or(x.storage().is_inference && !x.storage().is_weight);
}

// Only the host knows whether it is on for other devices than ours.
Value is_autocast_enabled(const std::string& device) {
  const Context& context = Context::current();
  if (const Autocast* mode = Recorder::current().mode.autocast.of(device)) return mode->is_enabled;
  if (!context.host_mode) return false;
  const std::string reason = format("{} is not supported", context.host_mode);
  std::vector<Value> values{device};
  const std::optional<Value> answer =
      context.host->call_operator(find_operator("aten::is_autocast_enabled"), {values}, reason);
  if (!answer) throw_error(kUnsupported, reason);
  return *answer;
}

Value autocast_dtype(const std::string& device) {
  if (const Autocast* mode = Recorder::current().mode.autocast.of(device)) return mode->dtype;
  if (const char* mode = Context::current().host_mode) fail_as(kUnsupported, "{} is not supported", mode);
  return DType::Float16;
}

// Takes and gives a pair of whether it is on, and its dtype.
Value swap_autocast(const Value& mode, const std::string& device) {
  if (!mode.is_tuple() || mode.items().size() != 2) {
    fail_as(kTypeError, "autocast's mode is a pair, not {}", repr(mode));
  }
  const DType dtype = mode.items()[1].as_dtype();
  const Autocast wanted{truth(mode.items()[0]), dtype};
  Autocast* const present = Recorder::current().mode.autocast.of(device);
  if (!present) fail_as(kUnsupported, "autocast for the device '{}' is not supported", device);
  if (wanted.is_enabled && !is_half(dtype) && device == "cpu") {
    fail("autocast on the CPU takes bfloat16 or float16, not {}", dtype);
  }
  const Autocast before = std::exchange(*present, wanted);
  return Value::tuple({before.is_enabled, before.dtype});
}

const PythonOperators operators{
    {"no_grad() -> Any", +[] { return grad_switch(false); }, kImpure | kRepeatable},
    {"enable_grad() -> Any", +[] { return grad_switch(true); }, kImpure | kRepeatable},
    {"inference_mode(bool mode=True) -> Any", +[](bool mode) { return grad_switch(!mode, mode); },
     kImpure | kRepeatable},
    {"set_grad_enabled(bool mode) -> Any", set_grad_enabled, kImpure | kRepeatable},
    {"is_grad_enabled() -> bool", +[] { return Value(GradMode::current().is_enabled); },
     kImpure | kRepeatable | kNeedsRunTime},
    {"is_inference_mode_enabled() -> bool", +[] { return Value(in_inference_mode()); },
     kImpure | kRepeatable | kNeedsRunTime},
    {"is_inference(Tensor self) -> bool", is_inference, kImpure | OnComplex::AsItIs},
    {"is_autocast_enabled(str device_type='cuda') -> bool", is_autocast_enabled, kImpure | kRepeatable | kNeedsRunTime},
    {"is_autocast_cpu_enabled() -> bool", +[] { return is_autocast_enabled("cpu"); },
     kImpure | kRepeatable | kNeedsRunTime},
    {"get_autocast_dtype(str device_type) -> ScalarType", autocast_dtype, kImpure | kRepeatable | kNeedsRunTime},
    {"prim::has_gpu() -> bool", +[] { return Value(GpuHost::current().has_gpu()); },
     kImpure | kRepeatable | kNeedsRunTime},
    {"prim::SwapAutocast(Any mode, str device_type='cpu') -> Any", swap_autocast,
     kImpure | kRepeatable | kNeedsRunTime},
};

}  // namespace

bool enter_grad_mode(const Value& manager) {
  auto* mode = manager.object_as<GradSwitch>();
  if (mode) mode->enter();
  return mode != nullptr;
}

bool leave_grad_mode(const Value& manager) {
  auto* mode = manager.object_as<GradSwitch>();
  if (!mode) return false;
  mode->previous.make_current();
  mode->is_entered = false;
  return true;
}

}  // namespace rl
