#pragma once

#include "export/symbolic.h"

namespace rl::translation {

class Builder;
struct ProgramPoint;

// Tracks whether the saved method accepts every call that the original does, with the same results.
//
// A parameter with no annotation is saved as a Tensor. That loses nothing if the original, too, works only on tensors:
// `def f(x): return x.relu()` is exact, but `def f(x): return x + 1` also takes an int.
class Exactness {
 public:
  Exactness(const ProgramPoint& point, const Builder& builder) : point_(point), builder_(builder) {}

  bool is_exact() const { return is_exact_; }
  void mark_inexact() { is_exact_ = false; }

  // Call it for each parameter in order, with the value that stands for it.
  void add_parameter(const Value& value, bool is_annotated_as_tensor);
  // The program does something with the value that only a tensor allows.
  void note_tensor_use(const Value& value);
  // The program asks for the value's type, so it expects more than one.
  void note_type_test(const Residual& value);
  bool is_exact_parameter(size_t index) const;

 private:
  struct Parameter {
    bool must_be_tensor;
    bool is_type_tested = false;
  };

  const ProgramPoint& point_;
  const Builder& builder_;
  bool is_exact_ = true;
  std::vector<Parameter> parameters_;
};

}  // namespace rl::translation
