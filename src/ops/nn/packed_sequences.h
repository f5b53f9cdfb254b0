#pragma once

#include <vector>
#include "graph/tensor.h"

// A packed sequence holds the rows of one time after another, with the longest sequences first.
namespace rl {

// How many sequences are still running at each time. It decides shapes, so it is read.
std::vector<int64_t> checked_batch_sizes(const Tensor& data, const Tensor& batch_sizes);

}  // namespace rl
