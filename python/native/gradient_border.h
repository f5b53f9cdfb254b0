#pragma once

#include "python.h"
#include "runtime/host_autograd.h"
#include "saved_hooks.h"

namespace rl {

class Border;

// PyTorch's autograd, for the length of one call.
class TorchAutograd final : public HostAutograd {
 public:
  explicit TorchAutograd(Border& border) : border_(border) {}

  // Call before_python() after converting a host call's arguments, and finish() after converting the results.
  void before_python();
  void finish();
  // Raises if a PyTorch operator would lose its operands' history, as when tensors are passed as NumPy arrays.
  void check_operands(std::span<const Value> operands);

  bool is_in_use() override;
  bool has_history() override;
  Leaf find_leaf(const AutogradNode& leaf) override;
  std::optional<Value> stored_gradient(const Tensor& tensor) override;
  bool store_gradient(const Tensor& tensor, const Tensor& gradient) override;
  Value ask_autograd(const char* action, const Tensor& tensor, const Value& argument) override;
  Value hand_over(const char* action, const std::vector<Value>& arguments, const std::string& reason) override;
  void before_backward() override;
  std::optional<bool> is_inference(const Tensor& tensor) override;
  Ref<RefCounted> random_state() override;
  void set_random_state(const RefCounted& state) override;

 private:
  Border& border_;
  SavedTensorHooks saved_hooks_;
};

void bind_gradients(nb::module_& module);

}  // namespace rl
