// The primitives of attention, whose memory is linear in the lengths. With M queries and N keys:
//
//   scores = query @ key' + bias                  [..., M, N], never stored
//   result = softmax(scores) @ value              a row that is wholly masked gives zeros
#pragma once

#include "graph/tensor.h"

namespace rl {

// They have one floating dtype, and the same leading axes. None is empty.
struct AttentionOperands {
  static constexpr int64_t kWidestHead = 256;

  Tensor query;    // [..., M, D], scaled already
  Tensor key;      // [..., N, D]
  Tensor value;    // [..., N, E]
  Tensor bias;     // [..., M, N], or absent
  bool is_causal;  // query i sees the keys up to i
};

// None of these records history.
//
// Gives [..., M, E]. With `keeps_statistics`, two more columns hold each row's largest score, and the reciprocal of the
// sum of its exponentials.
Tensor attend(const AttentionOperands& operands, bool keeps_statistics);
// `statistics` is [..., M, 3]: those two, and the sum of each row of result * gradient. Gives [..., M, D].
Tensor query_gradient(const AttentionOperands& operands, const Tensor& gradient, const Tensor& statistics);
// Side by side: [..., N, D + E].
Tensor key_and_value_gradients(const AttentionOperands& operands, const Tensor& gradient, const Tensor& statistics);

}  // namespace rl
