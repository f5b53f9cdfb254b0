#pragma once

#include "runtime/value.h"

// How a pickle describes a quantized tensor: a call of _rebuild_qtensor with
//
//   (storage, offset, sizes, strides, (scheme, scale, zero_point), requires_grad, hooks)
//
// By channel, the scale and the zero point are vectors, and an axis follows them.
namespace rl {

inline constexpr std::string_view kRebuildQuantized = "torch._utils._rebuild_qtensor";

// `whole` lies over the storage, and is marked with its dtype alone. `parameters` begins with the scheme's number.
Tensor rebuild_quantized(const Tensor& whole, const Dims& sizes, const IndexMap& map, const Value& parameters);

}  // namespace rl
