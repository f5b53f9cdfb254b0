#pragma once

#include "library/library.h"

namespace rl {

// Computes a Routine. Threads share the batch, or if that is one matrix, its products.
void run_routine_on_batch(const Graph& graph, const Node& node, std::span<const std::byte* const> operands,
                          std::byte* result, const Workers& workers);

}  // namespace rl
