#pragma once

#include <optional>
#include <string>

#include "graph/tensor.h"

// Rounds a layer's weight to fewer bits, for `quantize`.
namespace rl {

struct Narrowing {
  // Raises for a bad argument.
  Narrowing(const std::string& weights, std::optional<int64_t> group_size);

  DType codes;  // uint8 stands for two codes of four bits
  std::optional<int64_t> group_size;
};

// The weight is one of these. One that has groups is then viewed in `shape`, and its last axis moved second.
//
//   codes
//   codes * scale                                          in the weight's own shape, or as [rows, groups, group]
//   (cat([codes & 15, codes >> 4], -1) - zero) * scale     codes: [rows, groups, group / 2]
struct NarrowTensor {
  Dims shape;
  Tensor codes;
  Tensor scale = {};
  Tensor zero = {};
};

// How many inputs of a linear layer of float32 are rounded to 16 bits together, if its weights have 4 bits in such
// groups. It is 0 if they are not rounded.
int64_t input_group(int64_t weight_group);

// `name` is for errors.
NarrowTensor narrow_weight(const Tensor& weight, const Narrowing& how, const std::string& name);

}  // namespace rl
