#pragma once

#include "backends/cpu/target.h"
#include "plan/builder.h"

// Turns products of arrays into nodes that kernels have.
namespace rl {

// left [rows..., depth...] times right [rows..., depth..., N] gives [rows..., N]. `right` has size 1, or stride 0,
// where rows share it.
struct Product {
  NodeId left;
  NodeId right;
  size_t row_rank;
  int64_t uses = 1;            // how many products share `right`, and so would share its packing
  bool reads_windows = false;  // `right` overlaps itself, so packing would multiply it
  int padded = -1;         // the operand, if one is a convolution's padded image, whose zeros need not be multiplied
  bool is_matmul = false;  // its depth is one axis
  int group_size = 0;      // as in Contraction; N must then fill whole vectors
  int64_t shift = 0;       // which has been added to each integer of `left`, and is to be taken back
};

NodeId lower_product(PlanBuilder& builder, const Target& target, const Product& product);
NodeId lower_matmul(PlanBuilder& builder, const Target& target, NodeId left, NodeId right, int64_t uses);

}  // namespace rl
