#pragma once

#include "runtime/host.h"

namespace rl {

// The host's own autograd, where ours meets it. This base serves a host that has none.
class HostAutograd {
 public:
  static HostAutograd& current() { return Context::current().host->autograd(); }
  virtual ~HostAutograd() = default;

  // Whether this call's results will take part in it.
  virtual bool is_in_use() { return false; }
  // Whether it has been given a part of the history. It may have put hooks there, or computed from it.
  virtual bool has_history() { return false; }

  struct Leaf {
    Tensor tensor;          // absent unless it is the host's
    bool leads_on = false;  // it has a history or hooks there, so the host must be given its gradient
  };
  virtual Leaf find_leaf(const AutogradNode& /*leaf*/) { return {}; }
  // The .grad of a tensor of the host's. Nothing, or false, for any other.
  virtual std::optional<Value> stored_gradient(const Tensor& /*tensor*/) { return std::nullopt; }
  virtual bool store_gradient(const Tensor& /*tensor*/, const Tensor& /*gradient*/) { return false; }
  // Has the host do "register_hook", "run_hooks", "retain_grad" or "set_data", if the tensor's gradient is kept there.
  virtual Value ask_autograd(const char* /*action*/, const Tensor& /*tensor*/, const Value& /*argument*/) { return {}; }
  // Has the host do "backward", "grad", "apply_function", "attach_backward" or "checkpoint". With a `reason`, that is
  // reported like any other work that we cannot do.
  virtual Value hand_over(const char* action, const std::vector<Value>& /*arguments*/, const std::string& /*reason*/) {
    fail_as(kUnsupported, "this {} needs PyTorch", action);
  }
  // To be called before a backward pass of our own.
  virtual void before_backward() {}
  // Nothing if the tensor's memory is not the host's.
  virtual std::optional<bool> is_inference(const Tensor& /*tensor*/) { return std::nullopt; }

  // The state that our random numbers and the host's are drawn from. Null if it cannot be set again.
  virtual Ref<RefCounted> random_state() { return nullptr; }
  virtual void set_random_state(const RefCounted& /*state*/) {}
};

// Why only the host can record a history for these values, or nothing.
inline std::string why_host_records(std::span<const Value> values) {
  if (const char* mode = Context::current().host_mode) return format("{} is not supported", mode);
  const ForeignTensor* tensor = find_foreign(values);
  return tensor ? format("autograd meets a tensor that Rushlight cannot read ({})", tensor->why_foreign()) : "";
}

}  // namespace rl
