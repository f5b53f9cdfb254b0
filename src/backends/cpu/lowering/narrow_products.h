#pragma once

#include "backends/cpu/lowering/products.h"
#include "plan/narrow.h"

// Products whose right operand stays narrower than their sums. Coding, in graph/attributes.h, says how it lies.
namespace rl {

// kNoNode if its parameters change too often along the depth.
NodeId lower_decoding_product(PlanBuilder& builder, const Target& target, const Product& product, NarrowWeight weight);

// The bytes that are a product's left operand, as the target multiplies them. That may have moved each by 128, which
// lower_integer_product takes back.
struct DotOperand {
  NodeId node;
  int64_t shift;
};
// With a dtype of float32, they only become floats.
DotOperand as_dot_operand(PlanBuilder& builder, NodeId bytes, DType dtype);
// The left operand is what as_dot_operand gave. It is padded, or copied, unless its depth ends in whole words.
NodeId lower_integer_product(PlanBuilder& builder, const Target& target, const Product& product);

}  // namespace rl
