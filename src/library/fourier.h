#pragma once

#include "library/library.h"

namespace rl {

// Computes a Routine of one of the Fourier kinds on `source`, whose elements lie at `data`.
void transform_rows(const Node& source, const std::byte* data, const Node& node, std::byte* result,
                    const Workers& workers);

}  // namespace rl
