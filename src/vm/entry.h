#pragma once

#include <functional>

#include "graph/recorder.h"
#include "runtime/host.h"

namespace rl {

struct CallOptions {
  RunMode mode = {};
  Host* host = nullptr;  // none if absent
  bool grad_enabled = false;
  bool is_inference = false;
};

// The entry point for every call from outside. Runs `body` under the options, and flushes even if it throws, so that
// every tensor has its data and every write is done. A failed check takes precedence over a later error. Calls may
// nest.
Value run_call(const CallOptions& options, const std::function<Value()>& body);

}  // namespace rl
