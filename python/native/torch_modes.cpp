#include "torch_modes.h"

#include "autograd/weights.h"

namespace rl {
namespace {

// PyTorch's C functions, looked up once and called without their Python wrappers, since every call needs most of them.
struct Switches {
  static const Switches& get() {
    static const auto& switches = *new Switches{Torch::get()->module.attr("_C")};
    return switches;
  }

  nb::object native;
  nb::object is_grad_enabled = native.attr("is_grad_enabled");
  nb::object set_grad_enabled = native.attr("_set_grad_enabled");
  nb::object is_inference_mode_enabled = native.attr("is_inference_mode_enabled");
  nb::object get_default_dtype = native.attr("get_default_dtype");
  nb::object is_autocast_enabled = native.attr("_is_any_autocast_enabled");
  nb::object is_autocast_enabled_for = native.attr("is_autocast_enabled");
  nb::object get_autocast_dtype = native.attr("get_autocast_dtype");
  nb::object cpu = nb::str("cpu");
  nb::object cuda = nb::str("cuda");
  nb::object is_anomaly_enabled = native.attr("is_anomaly_enabled");
  nb::object is_transform_active = native.attr("_are_functorch_transforms_active");
  nb::object count_function_modes = native.attr("_len_torch_function_stack");
  nb::object count_dispatch_modes = native.attr("_len_torch_dispatch_stack");
  nb::object forward_ad = Torch::get()->module.attr("autograd").attr("forward_ad");
};

bool ask(const nb::object& question) {
  const nb::object answer = nb::steal(PyObject_CallNoArgs(question.ptr()));
  if (!answer.is_valid()) throw nb::python_error();
  return answer.is(Py_True) || (!answer.is(Py_False) && PyObject_IsTrue(answer.ptr()) == 1);
}

GradMode torch_grad_mode() { return {ask(Switches::get().is_grad_enabled), torch_is_in_inference_mode()}; }

DType torch_default_dtype() {
  return dtype_from_code(nb::cast<int64_t>(Torch::get()->dtype_codes[Switches::get().get_default_dtype()]));
}

Autocasts torch_autocast() {
  const Switches& torch = Switches::get();
  const bool is_any_enabled = ask(torch.is_autocast_enabled);
  const auto mode_of = [&](const nb::object& device) -> Autocast {
    const nb::object dtype = torch.get_autocast_dtype(device);
    return {is_any_enabled && torch.is_autocast_enabled_for(device).is(Py_True),
            dtype_from_code(nb::cast<int64_t>(Torch::get()->dtype_codes[dtype]))};
  };
  return {mode_of(torch.cpu), mode_of(torch.cuda)};
}

// Cached by the Tensor class's version tag, which Python changes whenever a member of the class changes.
bool has_patched_operators() {
  static unsigned int version = 0;
  static bool answer = false;
  const auto* tensors = reinterpret_cast<const PyTypeObject*>(Torch::get()->tensor_type.ptr());
  if (version != 0 && version == tensors->tp_version_tag) return answer;
  answer = ask(nb::module_::import_("rushlight._standins.tensor_patches").attr("has_patched_operators"));
  version = tensors->tp_version_tag;
  return answer;
}

// For destructors, which must not throw. A Python error is reported as unraisable.
template <class Work>
void without_raising(const Work& work) noexcept {
  try {
    work();
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("restoring PyTorch's modes");
  } catch (...) {
    std::terminate();
  }
}

}  // namespace

nb::object modes_function(const char* name) {
  // Not a static initializer, for the reason that border_function gives.
  static PyObject* module = nullptr;
  if (!module) module = nb::module_::import_("rushlight._modes").release().ptr();
  return nb::handle(module).attr(name);
}

bool torch_is_in_inference_mode() { return ask(Switches::get().is_inference_mode_enabled); }

TorchGradScope::TorchGradScope(GradMode mode) {
  const Switches& torch = Switches::get();
  if (torch_is_in_inference_mode() != mode.is_inference) {
    inference_guard_ = torch.native.attr("_InferenceMode")(mode.is_inference);
    inference_guard_.attr("__enter__")();
  }
  if (ask(torch.is_grad_enabled) == mode.is_enabled) return;
  torch.set_grad_enabled(mode.is_enabled);
  was_enabled_ = !mode.is_enabled;
}

TorchGradScope::~TorchGradScope() {
  without_raising([&] {
    if (was_enabled_) Switches::get().set_grad_enabled(*was_enabled_);
    if (inference_guard_.is_valid()) inference_guard_.attr("__exit__")(nb::none(), nb::none(), nb::none());
  });
}

TorchModes::~TorchModes() {
  without_raising([&] { restore_function_modes(); });
}

void TorchModes::read(CallOptions& options) {
  options.grad_enabled = true;
  if (!Torch::get()) return;
  torch_mode_ = torch_grad_mode();
  options.grad_enabled = torch_mode_->is_enabled;
  options.is_inference = torch_mode_->is_inference;
  options.mode.default_dtype = torch_default_dtype();
  options.mode.autocast = torch_autocast();
}

void TorchModes::begin() {
  refresh();
  WeightScope::current().tracks = Torch::get() != nullptr;
}

void TorchModes::end() {
  const GradMode mode = GradMode::current();
  if (Torch::get() && mode != torch_mode_ && mode.is_inference == torch_is_in_inference_mode()) {
    Switches::get().set_grad_enabled(mode.is_enabled);
  }
}

nb::object TorchModes::call_python(nb::handle function, const nb::list& positional, const nb::dict& named) {
  if (!Torch::get()) return function(*positional, **named);
  const TorchGradScope scope(GradMode::current());
  const Autocasts ours = Recorder::current().mode.autocast;
  const auto as_pair = [](Autocast mode) { return nb::make_tuple(mode.is_enabled, static_cast<int>(mode.dtype)); };
  const nb::object block =
      ours == torch_autocast() ? nb::object() : modes_function("enter_autocast")(as_pair(ours.cpu), as_pair(ours.gpu));
  const auto take_over = [&] {
    Recorder::current().mode.autocast = torch_autocast();
    if (block.is_valid()) block.attr("__exit__")(nb::none(), nb::none(), nb::none());
    torch_mode_.reset();
    torch_grad_mode().make_current();
    Recorder::current().mode.default_dtype = torch_default_dtype();
    refresh();
  };
  restore_function_modes();
  nb::object result;
  try {
    result = function(*positional, **named);
  } catch (const nb::python_error&) {
    take_over();
    throw;
  }
  take_over();
  return result;
}

void TorchModes::refresh() { Context::current().host_mode = Torch::get() ? find_host_mode() : nullptr; }

const char* TorchModes::find_host_mode() {
  static const nb::handle dual_level = python_name(Symbol("_current_level"));
  const Switches& torch = Switches::get();
  restore_function_modes();
  if (ask(torch.count_function_modes)) {
    if (nb::object taken = modes_function("take_function_modes")(); !taken.is_none()) {
      function_modes_ = std::move(taken);
      return "a TorchFunctionMode";
    }
    if (ask(modes_function("has_foreign_default_device"))) return "a default device other than the CPU";
  }
  if (ask(torch.count_dispatch_modes) && ask(modes_function("has_dispatch_modes"))) return "a TorchDispatchMode";
  if (ask(torch.is_autocast_enabled) && ask(modes_function("autocasts_elsewhere"))) return "autocast on that device";
  if (has_patched_operators()) return "a replaced operator of torch.Tensor";
  if (ask(torch.is_transform_active)) return "a transform of torch.func";
  // Anomaly detection reports the operator and the line whose derivative failed, which only PyTorch can do.
  if (grad_enabled() && ask(torch.is_anomaly_enabled)) return "anomaly detection";
  return nb::cast<int>(nb::getattr(torch.forward_ad, dual_level)) >= 0 ? "forward-mode differentiation" : nullptr;
}

void TorchModes::restore_function_modes() {
  if (function_modes_.is_valid()) modes_function("restore_function_modes")(std::exchange(function_modes_, {}));
}

}  // namespace rl
