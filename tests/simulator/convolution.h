#pragma once

#include <array>

#include "arrays.h"

namespace simulator {

// Any two parts give the third.
struct Convolution {
  enum Part : uint8_t { kImages, kWeight, kResult };

  int64_t groups() const { return parts[kImages].sizes[1] / parts[kWeight].sizes[1]; }

  void check() const {
    const auto& [x, w, y] = parts;
    const size_t rank = strides.size() + 2;
    require(rank == 4 || rank == 5, "a convolution's arrays have 4 or 5 dimensions");
    require(x.sizes.size() == rank && w.sizes.size() == rank && y.sizes.size() == rank, "the ranks differ");
    require(x.element == w.element && x.element == y.element, "the types differ");
    require(x.element != Element::BFloat16 || Gpu::get().numbers["capability"] >= 80, "bfloat16 needs a newer GPU");
    require(x.sizes[0] == y.sizes[0] && x.sizes[1] == w.sizes[1] * groups() && y.sizes[1] == w.sizes[0] &&
                w.sizes[0] % groups() == 0,
            "the channels do not fit together");
    for (size_t axis = 0; axis + 2 < rank; ++axis) {
      const int64_t room = x.sizes[axis + 2] + 2 * padding[axis] - (w.sizes[axis + 2] - 1) * dilations[axis] - 1;
      require(room >= 0 && y.sizes[axis + 2] == room / strides[axis] + 1, "the result has the wrong size");
    }
  }

  int64_t area(Part part) const {
    return static_cast<int64_t>(parts[part].count()) / parts[part].sizes[0] / parts[part].sizes[1];
  }

  // Each pair of a pixel of the images and one of the result that a tap joins.
  std::vector<std::pair<int64_t, int64_t>> joined_by(int64_t tap) const {
    std::vector<std::pair<int64_t, int64_t>> pairs{{0, 0}};
    int64_t later_taps = area(kWeight);
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      const auto size = [&](Part part) { return parts[part].sizes[axis + 2]; };
      later_taps /= size(kWeight);
      const int64_t shift = tap / later_taps % size(kWeight) * dilations[axis] - padding[axis];
      for (const auto& [from, to] : std::exchange(pairs, {})) {
        for (int64_t out = 0; out < size(kResult); ++out) {
          const int64_t in = out * strides[axis] + shift;
          if (in >= 0 && in < size(kImages)) pairs.emplace_back(from * size(kImages) + in, to * size(kResult) + out);
        }
      }
    }
    return pairs;
  }

  void compute(std::array<std::vector<double>, 3>& values, Part wanted) const {
    const int64_t filters = parts[kWeight].sizes[0];
    const int64_t channels = parts[kWeight].sizes[1];
    const int64_t areas[] = {area(kImages), area(kWeight), area(kResult)};
    for (int64_t tap = 0; tap < areas[kWeight]; ++tap) {
      const auto pairs = joined_by(tap);
      for (int64_t plane = 0; !pairs.empty() && plane < parts[kResult].sizes[0] * filters; ++plane) {
        const int64_t filter = plane % filters;
        const int64_t first = plane / filters * parts[kImages].sizes[1] + filter / (filters / groups()) * channels;
        for (int64_t channel = 0; channel < channels; ++channel) {
          double* const x = &values[kImages][(first + channel) * areas[kImages]];
          double& w = values[kWeight][(filter * channels + channel) * areas[kWeight] + tap];
          double* const y = &values[kResult][plane * areas[kResult]];
          for (const auto& [in, out] : pairs) {
            wanted == kResult ? y[out] += x[in] * w : wanted == kImages ? x[in] += y[out]* w : w += x[in] * y[out];
          }
        }
      }
    }
  }

  std::array<Array, 3> parts;
  std::vector<int64_t> padding;
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
};

}  // namespace simulator
