#pragma once

#include "runtime/value.h"

namespace rl {

// While it lives, random numbers come from the generator, unless that is None.
class GeneratorScope {
 public:
  explicit GeneratorScope(const Value& generator);
  GeneratorScope(const GeneratorScope&) = delete;
  GeneratorScope& operator=(const GeneratorScope&) = delete;
  ~GeneratorScope();

 private:
  const Value* outer_;
};

// From 0 up to but not including 1, with as many bits as the dtype holds.
Tensor uniform(const Dims& sizes, DType dtype);
Tensor normal(const Dims& sizes, DType dtype);
// Any int64 that is not negative.
Tensor random_integers(const Dims& sizes);

// Zeroes each element with the probability, and scales the rest so that the mean stays. With 0 it gives x itself.
Tensor dropout(const Tensor& x, double probability);

}  // namespace rl
