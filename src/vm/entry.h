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

// The way in from outside: runs `body` under the options, and flushes however it ends, so that every tensor then has
// its data and every write is done. A failed check goes before a later error. Calls may nest.
Value run_call(const CallOptions& options, const std::function<Value()>& body);

}  // namespace rl
