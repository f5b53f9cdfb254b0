#pragma once

#include "ir/host.h"

namespace rl {

// The host's own autograd, where ours meets it. This base serves a host that has none.
class HostAutograd {
 public:
  static HostAutograd& current() { return Context::current().host->autograd(); }
  virtual ~HostAutograd() = default;

  struct Leaf {
    Tensor tensor;          // absent unless it is the host's
    bool leads_on = false;  // it has a history or hooks there, so the host must be given its gradient
  };
  virtual Leaf find_leaf(const Derivation& /*leaf*/) { return {}; }
  // The .grad of a tensor of the host's. Nothing, or false, for any other.
  virtual std::optional<Value> stored_gradient(const Tensor& /*tensor*/) { return std::nullopt; }
  virtual bool store_gradient(const Tensor& /*tensor*/, const Tensor& /*gradient*/) { return false; }
  virtual void continue_backward(const Value& /*tensors*/, const Value& /*gradients*/, bool /*retain_graph*/) {}
  // Has the host do "register_hook", "run_hooks", "retain_grad" or "set_data", if the tensor's gradient is kept there.
  virtual Value ask_autograd(const char* /*action*/, const Tensor& /*tensor*/, const Value& /*argument*/) { return {}; }
  // Tells of a hook on a tensor of ours, which may run after the call.
  virtual void note_hook(const Value& /*hook*/) {}
};

}  // namespace rl
