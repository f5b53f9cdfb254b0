#pragma once

#include <cstdint>
#include <vector>

#include "graph/attributes.h"

namespace rl {

inline constexpr int kLargestWinogradTile = 4;

// By rows.
std::vector<std::vector<double>> matrix_of(WinogradMatrix which);
// Of the tiles that a Winograd node gives.
int64_t result_side(WinogradMatrix which);

}  // namespace rl
