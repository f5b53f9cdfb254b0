#pragma once

#include <optional>

#include "plan/builder.h"

// Finds the narrow form of a weight in the ordinary operators that widen it, whoever wrote those. For
//
//   ((cat([bytes & 15, bytes >> 4], -1).float() - zero) * scale).view(n, k).t()
//
// the codes are the result of the cat, which has four bits whatever the bytes are, and two operations follow.
namespace rl {

// Its nodes have the shape of the weight, [..., depth, columns].
struct NarrowWeight {
  struct Operation {
    Prim prim;  // as in Coding
    DType dtype;
    NodeId parameter;  // none for a Cast
    bool is_by_column;
  };

  NodeId codes;  // of uint8, int8, float16 or bfloat16
  bool has_nibbles;
  int64_t group;  // no parameter changes within each run of this many along the depth
  std::vector<Operation> operations;
};

// Nothing unless the weight is a large constant of float32 that has such a form. Its axes from `first_depth_axis` up to
// the last are summed over.
std::optional<NarrowWeight> find_narrow(PlanBuilder& builder, NodeId weight, size_t first_depth_axis);

// Activations that were rounded to 16 bits or fewer, and widened again: codes * scales.
struct RoundedRows {
  NodeId codes;   // int16[rows, depth]
  NodeId scales;  // float32[rows, groups], each for a run of the depth
};

std::optional<RoundedRows> find_rounded(PlanBuilder& builder, NodeId rows);

// Those rows of a table that is computed elementwise, as [rows, elements of a row], without the rest of the table.
// `rows` has their numbers. Arrays that `can_wait` denies are not read any later than they were.
NodeId compute_rows(PlanBuilder& builder, NodeId table, NodeId rows, const std::function<bool(NodeId)>& can_wait);

}  // namespace rl
