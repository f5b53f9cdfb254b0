#pragma once

#include <cstdint>
#include <vector>

namespace rl {

// A 3-tap filter gives `tile` results from tile + 2 products: Output * ((Weight * taps) . (Input * samples)).
enum class Transform : uint8_t { Input, Weight, Output };

inline constexpr int kLargestWinogradTile = 4;

// Names a matrix, for a Winograd transform.
constexpr int64_t matrix_code(Transform transform, int64_t tile) { return tile * 4 + static_cast<int>(transform); }

// By rows.
std::vector<std::vector<double>> matrix_of(int64_t code);

}  // namespace rl
