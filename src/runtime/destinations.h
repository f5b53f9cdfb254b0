#pragma once

#include "runtime/operator.h"

// The tensors that the in-place and `out=` forms of an operator write to.
namespace rl {

// Raises if a tensor among `sources` overlaps the target, so that the write could change elements before they are read.
void check_sources(const Operator& op, const Tensor& target, std::span<const Value> sources);
// Checks an `out` tensor's dtype, and gives it the result's shape if it is empty.
void prepare_out(const Operator& op, const Tensor& out, const Tensor& result);
void store_result(Symbol op, const Tensor& target, const Tensor& result);

}  // namespace rl
