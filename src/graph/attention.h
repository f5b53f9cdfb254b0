// The primitives of attention, whose memory is linear in the lengths. With M queries and N keys:
//
//   scores = query @ key' + bias                  [..., M, N], never stored
//   result = softmax(scores) @ value              a row that is wholly masked gives zeros
#pragma once

#include "graph/tensor.h"

namespace rl {

// They have the same leading axes, and none is empty. They have one floating dtype, but on a GPU the first three may be
// 16-bit floats. The bias and all results are then float32.
struct AttentionOperands {
  static constexpr int64_t kWidestHead = 256;
  // With fewer queries, most lanes of the usual kernel would be empty.
  static constexpr int64_t kFewestQueriesInLanes = 8;
  // Fewer are taken one by one, if the keys and values of a head stay in the cache from one to the next.
  static constexpr int64_t kMostShortKeys = 1024;
  static constexpr int64_t kMostShortElements = 1 << 16;

  static bool is_short(const Dims& query, const Dims& value) {
    const int64_t keys = value[value.size() - 2];
    return query[query.size() - 2] < kFewestQueriesInLanes && keys <= kMostShortKeys &&
           keys * (query.back() + value.back()) <= kMostShortElements;
  }

  Tensor query;      // [..., M, D]
  Tensor key;        // [..., N, D]
  Tensor value;      // [..., N, E]
  Tensor bias;       // [..., M, N], or absent
  bool is_causal;    // query i sees the keys up to i
  double scale = 1;  // of the scores; on the CPU it is 1, and the query is scaled already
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
