#pragma once

#include "graph/attention.h"
#include "graph/attributes.h"

// The forms that primitives take on a GPU, where those differ from the CPU's. None of them records history.
namespace rl {

// The result has the operands' dtype.
Tensor call_vendor(const VendorCall& call, const Tensor& a, const Tensor& b, const Dims& shape);

// As batched_matmul. For 16-bit floats, `result` may be float32.
Tensor gpu_product(const Tensor& a, const Tensor& b, DType result);
// Whether its matrices are so small that a multiply and a sum, which fuse, are quicker than a library's launch.
bool is_tiny_product(const Tensor& a, const Tensor& b);

// One warp scans a row, so a few long rows would leave the GPU idle. They are cut into blocks.
bool is_scanned_in_blocks(const Tensor& x, int64_t axis);
Tensor scan_in_blocks(Prim reduction, const Tensor& x, int64_t axis);

// Attention as one of cuDNN's kernels, for 16-bit floats. Each operand is [batch, heads, length, width]. The keys and
// values may have fewer heads than the queries, and the bias may have axes of size one.
struct VendorAttentionCall {
  // Whether cuDNN has kernels for it, and they are worth making.
  bool is_supported() const;
  // The result, followed by its statistics if they are kept.
  Tensor run() const;
  Tensor result_in(const Tensor& packed) const;
  // That of the query, the key or the value. The three share one kernel.
  Tensor gradient_of(size_t input, const Tensor& packed, const Tensor& gradient) const;

  Tensor query;
  Tensor key;
  Tensor value;
  Tensor bias;  // or absent
  Tensor seed;  // of the dropout, or absent
  VendorAttention how;
};

// The passes of attention.h, as products and softmaxes of one block of queries at a time.
Tensor attend_in_blocks(const AttentionOperands& given, bool keeps_statistics);
Tensor query_gradient_in_blocks(const AttentionOperands& given, const Tensor& gradient, const Tensor& statistics);
Tensor key_and_value_gradients_in_blocks(const AttentionOperands& given, const Tensor& gradient,
                                         const Tensor& statistics);

}  // namespace rl
