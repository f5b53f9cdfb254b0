#pragma once

#include "autograd/grad_mode.h"
#include "python.h"
#include "vm/entry.h"

namespace rl {

// Keeps a call in step with the modes that PyTorch holds for each thread. We follow the grad mode, inference mode and
// the default dtype ourselves. Under any other, such as autocast, PyTorch runs the operators (Context::host_mode).
class TorchModes {
 public:
  TorchModes() = default;
  TorchModes(const TorchModes&) = delete;
  TorchModes& operator=(const TorchModes&) = delete;
  ~TorchModes();

  // Before the call: fills in the options that the modes decide.
  void read(CallOptions& options);
  // The first and the last thing inside the call.
  void begin();
  void end();
  // Runs Python's code in the modes that the program has set, and takes over those that it leaves.
  nb::object call_python(nb::handle function, const nb::list& positional, const nb::dict& named);
  // After Python's code has run in some other way.
  void refresh();

  // Whether a TorchFunctionMode of the user's is on.
  bool has_function_modes() const { return function_modes_.is_valid(); }

 private:
  const char* find_host_mode();
  void restore_function_modes();

  std::optional<GradMode> torch_mode_;  // as PyTorch is known to have it
  nb::object function_modes_;           // taken off their stack, so that they do not see the border's own work
};

// Puts PyTorch in a mode while it lives.
class TorchGradScope {
 public:
  explicit TorchGradScope(GradMode mode);
  TorchGradScope(const TorchGradScope&) = delete;
  TorchGradScope& operator=(const TorchGradScope&) = delete;
  ~TorchGradScope();

 private:
  nb::object inference_guard_;
  std::optional<bool> was_enabled_;
};

bool torch_is_in_inference_mode();

}  // namespace rl
