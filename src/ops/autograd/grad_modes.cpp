// torch.no_grad() and its kin, and the questions about PyTorch's modes.
#include "ops/autograd/grad_modes.h"

#include "autograd/grad_mode.h"
#include "graph/recorder.h"
#include "ops/complex/complex.h"
#include "ops/python/python.h"
#include "runtime/host_autograd.h"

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

// Only the host knows which of its modes is on, and for which device.
Value is_autocast_enabled(Rest arguments) {
  const Context& context = Context::current();
  if (!context.host_mode) return false;
  const std::string reason = format("{} is not supported", context.host_mode);
  std::vector<Value> values(arguments.begin(), arguments.end());
  const std::optional<Value> answer =
      context.host->call_operator(find_operator("aten::is_autocast_enabled"), {values}, reason);
  if (!answer) throw_error(kUnsupported, reason);
  return *answer;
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
    {"is_autocast_enabled(...) -> bool", is_autocast_enabled, kImpure | kRepeatable | kNeedsRunTime},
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
