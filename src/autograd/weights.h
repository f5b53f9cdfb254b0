#pragma once

#include <unordered_map>

#include "autograd/tape.h"

namespace rl {

// Says whether one call tracks gradients for the weights of loaded modules. Tracking keeps activations that inference
// would fuse away, so it is on only if the gradients can be asked for. Either way, a weight is a constant until
// written.
class WeightScope {
 public:
  static WeightScope& current();

  WeightScope();
  WeightScope(const WeightScope&) = delete;
  WeightScope& operator=(const WeightScope&) = delete;
  ~WeightScope();

  void add_leaf(const AutogradNode& leaf, const Tensor& tensor);
  // Drops the leaves that nothing else references.
  void sweep();

  bool tracks = false;
  bool has_skipped = false;  // a weight that requires grad was left untracked while gradients were on
  // The leaves that this call has tracked and that are not the host's tensors: weights, and leaves that the call made.
  std::unordered_map<const AutogradNode*, Tensor> leaves;

 private:
  size_t next_sweep_ = 0;
  WeightScope* outer_;
};

// The tensor's leaf node, whether or not this call tracks it. Null if the tensor is not a leaf.
AutogradNode* own_leaf(const Tensor& tensor);

}  // namespace rl
