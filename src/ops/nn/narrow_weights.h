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

// With its second axis moved last, the weight is one of these, in that `shape`:
//
//   codes
//   codes * scale                                          codes: [rows, groups, group]
//   (cat([codes & 15, codes >> 4], -1) - zero) * scale     codes: [rows, groups, group / 2]
struct NarrowTensor {
  Dims shape;
  Tensor codes;
  Tensor scale = {};
  Tensor zero = {};
};

// `name` is for errors.
NarrowTensor narrow_weight(const Tensor& weight, const Narrowing& how, const std::string& name);

}  // namespace rl
