#pragma once

#include "runtime/host.h"

namespace rl {

// The interface to the host's autograd. The defaults serve a host that has none.
class HostAutograd {
 public:
  static HostAutograd& current() { return Context::current().host->autograd(); }
  virtual ~HostAutograd() = default;

  // Whether this call's results will join the host's autograd graph.
  virtual bool is_in_use() { return false; }
  // Whether part of this call's history has been exported to the host, which may have added hooks or computed from it.
  virtual bool has_history() { return false; }

  struct Leaf {
    Tensor tensor;          // absent unless it is the host's
    bool leads_on = false;  // it has a history or hooks there, so the host must be given its gradient
  };
  virtual Leaf find_leaf(const AutogradNode& /*leaf*/) { return {}; }
  // Get and set the .grad of a tensor that the host owns. For any other tensor they return nothing, and false.
  virtual std::optional<Value> stored_gradient(const Tensor& /*tensor*/) { return std::nullopt; }
  virtual bool store_gradient(const Tensor& /*tensor*/, const Tensor& /*gradient*/) { return false; }
  // Has the host do "register_hook", "run_hooks", "retain_grad" or "set_data", if the tensor's gradient is kept there.
  virtual Value ask_autograd(const char* /*action*/, const Tensor& /*tensor*/, const Value& /*argument*/) { return {}; }
  // Has the host do "backward", "grad", "apply_function", "attach_backward" or "checkpoint". A nonempty `reason` makes
  // it a fallback, which is reported like any other.
  virtual Value hand_over(const char* action, const std::vector<Value>& /*arguments*/, const std::string& /*reason*/) {
    fail_as(kUnsupported, "this {} needs PyTorch", action);
  }
  // To be called before a backward pass of our own.
  virtual void before_backward() {}
  // Nothing if the tensor's memory is not the host's.
  virtual std::optional<bool> is_inference(const Tensor& /*tensor*/) { return std::nullopt; }

  // Save and restore the state of the random generator that we share with the host. Null if it cannot be restored.
  virtual Ref<RefCounted> random_state() { return nullptr; }
  virtual void set_random_state(const RefCounted& /*state*/) {}
};

// The reason that only the host can record a history for these values. Empty if we can.
inline std::string why_host_records(std::span<const Value> values) {
  if (const char* mode = Context::current().host_mode) return format("{} is not supported", mode);
  const ForeignTensor* tensor = find_foreign(values);
  return tensor ? format("autograd meets a tensor that Rushlight cannot read ({})", tensor->why_foreign()) : "";
}

}  // namespace rl
