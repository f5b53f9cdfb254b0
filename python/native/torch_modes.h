#pragma once

#include "autograd/grad_mode.h"
#include "python.h"
#include "vm/entry.h"

namespace rl {

// Keeps a call in sync with PyTorch's thread-local modes. Rushlight implements the grad mode, inference mode, the
// default dtype and autocast for the CPU and CUDA itself. Under any other mode, PyTorch runs the operators
// (Context::host_mode).
class TorchModes {
 public:
  TorchModes() = default;
  TorchModes(const TorchModes&) = delete;
  TorchModes& operator=(const TorchModes&) = delete;
  ~TorchModes();

  // Before the call: fills in the options that the modes decide.
  void read(CallOptions& options);
  // Call these first and last inside the call.
  void begin();
  void end();
  // Runs Python's code under the modes that the program has set, and then adopts the modes that it leaves.
  nb::object call_python(nb::handle function, const nb::list& positional, const nb::dict& named);
  // Call after Python's code has run by any other route.
  void refresh();

  // Whether a TorchFunctionMode of the user's is on.
  bool has_function_modes() const { return function_modes_.is_valid(); }

 private:
  const char* find_host_mode();
  void restore_function_modes();

  std::optional<GradMode> torch_mode_;  // PyTorch's grad mode, if it is known
  nb::object function_modes_;           // popped from PyTorch's stack, so that they do not intercept our own calls
};

// Sets PyTorch's grad mode and inference mode for a scope.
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

// A function of the package's rushlight._modes.
nb::object modes_function(const char* name);
bool torch_is_in_inference_mode();

}  // namespace rl
