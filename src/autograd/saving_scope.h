#pragma once

#include "autograd/tape.h"

namespace rl {

// Intercepts the tensors that this thread saves for a backward pass: a checkpoint drops them, and the host's
// saved_tensors_hooks may move them elsewhere. Only the innermost scope is consulted, and never for a wrapped number.
class SavingScope {
 public:
  SavingScope() : outer_(std::exchange(current(), this)) {}
  SavingScope(const SavingScope&) = delete;
  SavingScope& operator=(const SavingScope&) = delete;
  virtual ~SavingScope() { current() = outer_; }

  static SavingScope*& current();
  // Saves the value without its history, bypassing every scope.
  static Saved keep(const Tensor& tensor);

  // Null to have the tensor saved as usual.
  virtual Ref<Stash> stash(const Tensor& tensor) = 0;
  // Called after each operator that may have saved a tensor. It may raise.
  virtual void after_operator() {}

 private:
  SavingScope* outer_;
};

// Memory whose owner may write to it between a forward pass and its backward pass.
struct SharedBuffer : Buffer {
  using Buffer::Buffer;

  virtual bool has_changed() const = 0;
};

}  // namespace rl
