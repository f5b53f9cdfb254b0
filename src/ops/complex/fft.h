#pragma once

#include "graph/tensor.h"

namespace rl {

enum class Spectrum : uint8_t {
  Whole,     // complex results, of a real or a complex signal
  ToHalf,    // of a real signal, the half that says everything
  FromHalf,  // the real results that such a half stands for
};

// One transform of `length` along an axis, times `scale`. x, of any domain, is cut or padded with zeros to fit. The
// last axis stays the innermost in memory.
Tensor transform_axis(const Tensor& x, int64_t axis, int64_t length, Spectrum spectrum, bool is_inverse, double scale);

}  // namespace rl
