// Winograd's rounding errors follow the largest tap of a kernel and the largest pixel of a tile, where the direct
// method's follow each product. The two are alike only for dense weights: once each filter and each channel has been
// divided by its own scale, all weights are of much the same size. Then any filter also tells how large a window is for
// all the others, which the check of each tile relies on (backends/cpu/kernels/winograd.cpp).
//
// Initialized and trained weights are dense. A Sobel or an identity kernel, a masked tap, pruned weights and a
// block-diagonal matrix are not.

#include "backends/cpu/lowering/winograd_weights.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "backends/cpu/kernels/kernel.h"

namespace rl {
namespace {

constexpr int64_t kTaps = 9;
// Beyond these, a transform could overflow or underflow where the direct method does not.
constexpr float kLargestSum = 0x1p60F;
constexpr float kSmallestSum = 0x1p-100F;
// Weight decay leaves dead filters with leftovers this far below the others, whose proportions mean nothing.
constexpr float kDeadFilter = 0x1p-20F;
constexpr int64_t kFewestLiveProbes = 4;
// Random weights hit zero now and then.
constexpr int64_t kWeightsPerZero = 10000;
// As shares of a filter's mean.
constexpr float kNegligible = 1.0F / 256;
constexpr float kWeakestTap = 1.0F / 16;
constexpr int64_t kWeightsPerNegligible = 16;
// How far one weight may exceed what all the others add up to with random signs.
constexpr float kMostDominance = 8;

// The direct method is exact on whole numbers, and on such as 0.25, for inputs of the same kind.
bool has_few_digits(std::span<const float> weights, float largest) {
  constexpr int kDigits = 8;
  const float unit = std::min(std::ldexp(1.0F, std::ilogb(largest) + 1 - kDigits), 1.0F);
  return std::ranges::all_of(weights, [&](float weight) { return std::fmod(weight, unit) == 0; });
}

// `scales` is 0 for the weights of a channel that no filter reads, and `live` counts the others.
bool is_dense(const float* filter, std::span<const float> scales, int64_t live) {
  const int64_t length = std::ssize(scales);
  float sum = 0;
  float largest = 0;
#pragma omp simd reduction(+ : sum) reduction(max : largest)
  for (int64_t i = 0; i < length; ++i) {
    const float size = std::abs(filter[i]) * scales[i];
    sum += size;
    largest = size > largest ? size : largest;
  }
  const float mean = sum / static_cast<float>(live);
  if (largest > kMostDominance * std::sqrt(static_cast<float>(live)) * mean) return false;
  int negligible = 0;
#pragma omp simd reduction(+ : negligible)
  for (int64_t i = 0; i < length; ++i) negligible += std::abs(filter[i]) * scales[i] < kNegligible * mean;
  if (kWeightsPerNegligible * (negligible - (length - live)) > live) return false;

  float taps[kTaps] = {};
  for (int64_t first = 0; first < length; first += kTaps) {
    float kernel = 0;
#pragma GCC unroll 9
    for (int64_t tap = 0; tap < kTaps; ++tap) {
      const float size = std::abs(filter[first + tap]) * scales[first];
      taps[tap] += size;
      kernel += size;
    }
    if (scales[first] > 0 && kernel < kTaps * kNegligible * mean) return false;
  }
  return kTaps * std::ranges::min(taps) >= kWeakestTap * sum;
}

}  // namespace

bool suits_winograd(const float* weights, int64_t filters, int64_t channels) {
  const int64_t length = channels * kTaps;
  std::vector<float> filter_sums(filters);
  std::vector<float> sums(length);
  std::vector<int> zeros(length);
  float largest = 0;
  for (int64_t f = 0; f < filters; ++f) {
    const float* filter = weights + f * length;
    float sum = 0;
#pragma omp simd reduction(+ : sum) reduction(max : largest)
    for (int64_t i = 0; i < length; ++i) {
      const float size = std::abs(filter[i]);
      sum += size;
      sums[i] += size;
      zeros[i] += size == 0;
      largest = size > largest ? size : largest;
    }
    if (std::isnan(sum) || sum > kLargestSum) return false;
    filter_sums[f] = sum;
  }
  if (largest < kSmallestSum || has_few_digits({weights, static_cast<size_t>(filters * length)}, largest)) return false;

  // A filter or a channel that is all zero stays so through the transforms.
  const int64_t blank_filters = std::ranges::count(filter_sums, 0.0F);
  std::vector<float> scales(length);
  int64_t live = 0;
  int64_t stray_zeros = 0;
  for (int64_t first = 0; first < length; first += kTaps) {
    const float sum = std::accumulate(&sums[first], &sums[first] + kTaps, 0.0F);
    if (sum < kSmallestSum) continue;
    std::fill_n(&scales[first], kTaps, 1 / sum);
    live += kTaps;
    stray_zeros += std::accumulate(&zeros[first], &zeros[first] + kTaps, -blank_filters * kTaps);
  }
  if (stray_zeros * kWeightsPerZero > filters * length) return false;

  const float least_sum = kDeadFilter * std::ranges::max(filter_sums);
  int64_t live_probes = 0;
  for (int64_t f = 0; f < filters; ++f) {
    if (filter_sums[f] < least_sum) continue;
    if (!is_dense(weights + f * length, scales, live)) return false;
    live_probes += f < WinogradForm::kProbedFilters;
  }
  return live_probes >= kFewestLiveProbes;
}

}  // namespace rl
