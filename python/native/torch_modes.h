#pragma once

#include "python.h"
#include "vm/entry.h"

namespace rl {

// Keeps a call in step with the modes that PyTorch holds for each thread, such as the grad mode and autocast.
class TorchModes {
 public:
  // Before the call: fills in the options that the modes decide.
  void read(CallOptions& options);
  // The first and the last thing inside the call.
  void begin();
  void end();
  // Runs Python's code in the modes that the program has set, and takes over those that it leaves.
  nb::object call_python(nb::handle function, const nb::list& positional, const nb::dict& named);
  // After Python's code has run in some other way.
  void refresh();
};

}  // namespace rl
