#pragma once

#include <string_view>

#include "graph/tensor.h"

namespace rl {

// How a write reads a source.
enum class Reading : uint8_t {
  Copies,    // each element becomes the source's at the same place
  InStep,    // each element depends on the source's at the same place
  Anywhere,  // as in a product or a scatter
};

// A cheap test, which is false for most pairs.
bool may_overlap(const Tensor& a, const Tensor& b);
// We read all of a source before we write. PyTorch refuses some overlaps, and otherwise works through the target in
// the order of memory. Raises kUnsupported, which leaves the operator to the host, where the two could differ.
void check_overlap(std::string_view op, const Tensor& target, const Tensor& source, Reading reading);

}  // namespace rl
