#include "graph/winograd.h"

#include <cmath>
#include <numeric>

namespace rl {
namespace {

using Row = std::vector<double>;

// Where the polynomials are evaluated, besides infinity. Points near 1 in size keep the rounding errors small.
Row points_for(size_t tile, bool is_whole) {
  if (is_whole && tile > 2) return tile == 3 ? Row{0, 1, -1, 2} : Row{0, 1, -1, 2, -2};
  if (tile == 2) return {0, 1, -1};
  return tile == 3 ? Row{0, 1, -1, 0.5} : Row{0, 0.625, -0.625, 1.5, -1.5};
}

// Of the product of x - p over the points other than the one at `left_out`, lowest power first.
Row coefficients(const Row& points, size_t left_out) {
  Row result(points.size() + 1);
  result[0] = 1;
  for (size_t i = 0; i < points.size(); ++i) {
    for (size_t power = result.size(); i != left_out && power-- > 0;) {
      result[power] = (power > 0 ? result[power - 1] : 0) - points[i] * result[power];
    }
  }
  return result;
}

Row powers(const Row& points, size_t place, size_t count) {
  Row result(count);
  for (size_t power = 0; power < count; ++power) {
    result[power] = place < points.size() ? std::pow(points[place], power) : power + 1 == count;
  }
  return result;
}

// What interpolation divides the product at a place by.
double divisor_at(const Row& points, size_t place) {
  double divisor = 1;
  for (size_t other = 0; place < points.size() && other < points.size(); ++other) {
    if (other != place) divisor *= points[place] - points[other];
  }
  return divisor;
}

}  // namespace

int64_t result_side(WinogradMatrix which) { return which.tile + (which.transform == WinogradMatrix::Output ? 0 : 2); }

int64_t whole_factor(int64_t tile) {
  const Row points = points_for(tile, true);
  int64_t factor = 1;
  for (size_t place = 0; place < points.size(); ++place) {
    factor = std::lcm(factor, static_cast<int64_t>(divisor_at(points, place)));
  }
  return factor;
}

std::vector<Row> matrix_of(WinogradMatrix which) {
  const WinogradMatrix::Transform transform = which.transform;
  const size_t tile = which.tile;
  const Row points = points_for(tile, which.is_whole);
  std::vector<Row> matrix(transform == WinogradMatrix::Output ? tile : 0);
  for (size_t place = 0; place <= points.size(); ++place) {
    const double divisor = divisor_at(points, place);
    if (transform == WinogradMatrix::Input) {
      matrix.push_back(coefficients(points, place));
    } else if (transform == WinogradMatrix::Output) {
      const Row column = powers(points, place, tile);
      const double factor = which.is_whole ? static_cast<double>(whole_factor(which.tile)) / divisor : 1;
      for (size_t row = 0; row < tile; ++row) matrix[row].push_back(column[row] * factor);
    } else {
      for (double& entry : matrix.emplace_back(powers(points, place, 3))) entry /= which.is_whole ? 1 : divisor;
    }
  }
  return matrix;
}

}  // namespace rl
