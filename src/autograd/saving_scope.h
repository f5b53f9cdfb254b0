#pragma once

#include "autograd/tape.h"

namespace rl {

// While it lives, it decides what becomes of the tensors that its thread saves for a backward pass: a checkpoint drops
// them, and the host's hooks may move them elsewhere. Only the innermost scope is asked, and never about a number.
class SavingScope {
 public:
  SavingScope() : outer_(std::exchange(current(), this)) {}
  SavingScope(const SavingScope&) = delete;
  SavingScope& operator=(const SavingScope&) = delete;
  virtual ~SavingScope() { current() = outer_; }

  static SavingScope*& current();
  // Saves just the value, whatever the scope.
  static Saved keep(const Tensor& tensor);

  // Null to have the tensor saved as usual.
  virtual Ref<Stash> stash(const Tensor& tensor) = 0;
  // Follows each operator that may have saved something. It may raise.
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
