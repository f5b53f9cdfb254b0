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

  // To be called once the arguments of a host call have left, and once the results of the whole call have.
  void before_python();
  void finish();
  // Raises if the host's operator would lose a history, as it does where tensors leave as arrays.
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
