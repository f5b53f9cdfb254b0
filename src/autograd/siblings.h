#pragma once

#include "graph/tensor.h"

// Tensors that the host passes separately each get their own storage and history here, even if they are views of one
// tensor in the host. In f(x, x[0]), a write to either argument must then show in the history of the other.
namespace rl {

// Is told of each write that this thread makes with gradients on, after the write is recorded in the history and before
// the memory changes.
class WriteListener {
 public:
  WriteListener() : outer_(std::exchange(current(), this)) {}
  WriteListener(const WriteListener&) = delete;
  WriteListener& operator=(const WriteListener&) = delete;
  virtual ~WriteListener() { current() = outer_; }

  static WriteListener*& current();
  virtual void on_write(const Tensor& target) = 0;

 private:
  WriteListener* outer_;
};

// Updates the history of `sibling` so that the gradients of the elements that it shares with `written` flow to
// `written`. Both must be in memory and have the same dtype.
void follow_write(const Tensor& sibling, const Tensor& written);

}  // namespace rl
