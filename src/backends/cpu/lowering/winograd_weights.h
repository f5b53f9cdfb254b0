#pragma once

#include <cstdint>

namespace rl {

// Whether float32 weights of the shape [filters, channels, 3, 3] may go through Winograd's method.
bool suits_winograd(const float* weights, int64_t filters, int64_t channels);

}  // namespace rl
