#pragma once

#include <unordered_map>

#include "autograd/tape.h"

namespace rl {

// How one call treats the weights of loaded modules. Tracking them keeps activations that inference would fuse away,
// so it is done only where somebody can ask for their gradients. Either way they stay constants until written.
class WeightScope {
 public:
  static WeightScope& current();

  WeightScope();
  WeightScope(const WeightScope&) = delete;
  WeightScope& operator=(const WeightScope&) = delete;
  ~WeightScope();

  void add_leaf(const AutogradNode& leaf, const Tensor& tensor);
  // Lets go of the leaves that nothing else holds.
  void sweep();

  bool tracks = false;
  bool has_skipped = false;  // a weight that requires grad, while gradients were on
  // The leaves that the call has tracked and the host does not have: weights, and those that it made itself.
  std::unordered_map<const AutogradNode*, Tensor> leaves;

 private:
  size_t next_sweep_ = 0;
  WeightScope* outer_;
};

// The leaf that a tensor is, whether this call tracks it or not. Null for any other tensor.
AutogradNode* own_leaf(const Tensor& tensor);

}  // namespace rl
