#pragma once

#include "graph/backward.h"
#include "ir/host_autograd.h"
#include "python.h"

namespace rl {

class Border;

// A tensor of PyTorch's that a history starts from.
struct GradientSource {
  Ref<Derivation> leaf;
  nb::object tensor;  // or a stand-in with its former history, if the call has written to it
  Domain domain;
};

// Where PyTorch's autograd meets ours: one of its nodes, which stands for our history between some sources and some
// results. rushlight._autograd has the Python side.
struct Joint {
  struct Result {
    Edge edge;
    Domain domain;
  };

  std::vector<GradientSource> sources;
  std::vector<Result> results;
};

// PyTorch's autograd, for the length of one call.
class TorchAutograd final : public HostAutograd {
 public:
  explicit TorchAutograd(Border& border) : border_(border) {}

  // To be called once the results have left.
  void finish();

  Leaf find_leaf(const Derivation& leaf) override;
  std::optional<Value> stored_gradient(const Tensor& tensor) override;
  bool store_gradient(const Tensor& tensor, const Tensor& gradient) override;
  void note_hook(const Value& hook) override { hooks_.push_back(hook); }
  Value ask_autograd(const char* action, const Tensor& tensor, const Value& argument) override;
  void continue_backward(const Value& tensors, const Value& gradients, bool retain_graph) override;

 private:
  Border& border_;
  std::vector<Value> hooks_;  // that may run after the call
};

nb::object autograd_function(const char* name);
void bind_gradients(nb::module_& module);

}  // namespace rl
