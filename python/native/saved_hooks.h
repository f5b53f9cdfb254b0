#pragma once

#include "autograd/saving_scope.h"
#include "python.h"

namespace rl {

class TensorBorder;

// torch.autograd.graph.saved_tensors_hooks, on which save_on_cpu and a checkpoint around a compiled call rest.
// Packing a tensor as it is saved would end all fusion. So they are gathered, and packed before the hooks can change.
class SavedTensorHooks final : SavingScope {
 public:
  SavedTensorHooks();
  ~SavedTensorHooks() override;

  // To be called before Python's code runs, before a backward pass, and at the end of the call.
  void pack(TensorBorder& tensors);

 private:
  struct Packed;

  Ref<Stash> stash(const Tensor& tensor) override;

  std::optional<bool> are_on_;  // PyTorch is asked only by a call that saves something
  std::vector<Ref<Packed>> waiting_;
};

}  // namespace rl
