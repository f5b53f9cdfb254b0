#pragma once

#include "python.h"
#include "runtime/packed_weights.h"

// PyTorch's packed parameters as our PackedWeights, and back.
namespace rl {

// None for any other object. Each is unpacked once, and again only if its bias changes, which PyTorch does not copy.
Value packed_to_value(nb::handle object);
// The object that it came from if that still lives, or else a new one.
nb::object packed_to_python(const PackedWeights& packed);

}  // namespace rl
