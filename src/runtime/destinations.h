#pragma once

#include "runtime/value.h"

// The tensors that the in-place and `out=` forms of an operator write to.
namespace rl {

// Raises if a tensor among `sources` overlaps the target, so that the write could change elements before they are read.
void check_sources(Symbol op, const Tensor& target, std::span<const Value> sources);
// Whether an `out` tensor decides the operator's `dtype` argument.
bool takes_dtype_from_out(Symbol op);
// Checks an `out` tensor's dtype, and gives it the result's shape if it is empty.
void prepare_out(Symbol op, const Tensor& out, const Tensor& result);
void store_result(Symbol op, const Tensor& target, const Tensor& result);

}  // namespace rl
