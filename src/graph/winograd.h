#pragma once

#include <cstdint>
#include <vector>

#include "graph/attributes.h"

namespace rl {

inline constexpr int kLargestWinogradTile = 4;

// By rows.
std::vector<std::vector<double>> matrix_of(WinogradMatrix which);
// By which the results of whole matrices are too large, along each axis.
int64_t whole_factor(int64_t tile);
// Of the tiles that a Winograd node gives.
int64_t result_side(WinogradMatrix which);

}  // namespace rl
