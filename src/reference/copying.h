#pragma once

#include <cstddef>

#include "graph/index_map.h"

namespace rl {

// For each point of `shape`, copies an element of `size` bytes between its positions under the two maps. Where the
// target's positions repeat, the last point in row-major order wins.
void copy_elements(const Dims& shape, int64_t size, const std::byte* source, const IndexMap& from, std::byte* target,
                   const IndexMap& to);

}  // namespace rl
