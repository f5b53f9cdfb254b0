#pragma once

#include "graph/tensor.h"

// Tensors that the host has handed over one by one have a storage and a history each, even where they are views of one
// tensor there. A write to one of them must then show in the histories of the others.
namespace rl {

// While it lives, it hears of each write that its thread makes with gradients on: after the history has it, and before
// the memory does.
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

// From now on, the gradients of the elements that `sibling` shares with `written` go to that. Both are in memory, and
// have one dtype.
void follow_write(const Tensor& sibling, const Tensor& written);

}  // namespace rl
