#pragma once

#include "autograd/saving_scope.h"
#include "python.h"

namespace rl {

class TensorBorder;

// Supports torch.autograd.graph.saved_tensors_hooks, which save_on_cpu and a checkpoint around a compiled call use.
// Packing each tensor as it is saved would prevent all fusion, so the tensors are collected, and packed together before
// the active hooks can change.
class SavedTensorHooks final : SavingScope {
 public:
  SavedTensorHooks();
  ~SavedTensorHooks() override;

  // To be called before Python's code runs, before a backward pass, and at the end of the call.
  void pack(TensorBorder& tensors);

 private:
  struct Packed;

  Ref<Stash> stash(const Tensor& tensor) override;

  std::optional<bool> are_on_;  // cached; queried only when the call first saves a tensor
  std::vector<Ref<Packed>> waiting_;
};

}  // namespace rl
