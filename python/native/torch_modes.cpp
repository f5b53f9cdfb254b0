#include "torch_modes.h"

#include "graph/weights.h"

namespace rl {
namespace {

const char* host_mode() {
  const Torch* torch = Torch::get();
  if (!torch) return nullptr;
  static const nb::handle cpu = python_name(Symbol("cpu"));
  static const nb::handle dual_level = python_name(Symbol("_current_level"));
  if (torch->is_autocast_enabled(cpu).is(Py_True)) return "autocast";
  if (nb::cast<int>(torch->count_function_modes()) > 0 && border_function("has_foreign_default_device")().is(Py_True)) {
    return "a default device other than the CPU";
  }
  return nb::cast<int>(nb::getattr(torch->forward_ad, dual_level)) >= 0 ? "forward-mode differentiation" : nullptr;
}

}  // namespace

void TorchModes::read(CallOptions& options) {
  options.grad_enabled = true;
  if (const Torch* torch = Torch::get()) {
    options.grad_enabled = torch->is_grad_enabled().is(Py_True);
    options.mode.default_dtype = dtype_from_code(nb::cast<int64_t>(torch->dtype_codes[torch->get_default_dtype()]));
  }
}

void TorchModes::begin() {
  refresh();
  WeightScope::current().tracks = Torch::get() != nullptr;
}

void TorchModes::end() {}

nb::object TorchModes::call_python(nb::handle function, const nb::list& positional, const nb::dict& named) {
  try {
    nb::object result = border_function("call_host")(function, positional, named, grad_enabled());
    refresh();
    return result;
  } catch (const nb::python_error&) {
    refresh();
    throw;
  }
}

void TorchModes::refresh() { Context::current().host_mode = host_mode(); }

}  // namespace rl
