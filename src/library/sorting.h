#pragma once

#include "library/library.h"

namespace rl {

// Computes the ArgSort `order` of `source`, whose elements lie at `data`.
void order_rows(const Node& source, const std::byte* data, const Node& order, int64_t* result, const Workers& workers);

}  // namespace rl
