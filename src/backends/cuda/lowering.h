#pragma once

#include "backends/cuda/cost_model.h"
#include "plan/builder.h"

// Turns products, convolutions and attention into calls of NVIDIA's libraries, on operands that lie as those want them.
namespace rl::cuda {

// How cuBLASLt can read the matrices of a [batch, rows, columns] array.
struct MatrixLayout {
  static std::optional<MatrixLayout> of(const Dims& shape, const Dims& strides);

  bool is_by_columns;
  int64_t leading_stride;  // from one row to the next, or from one column
  int64_t batch_stride;
};

// Gives each product the bias and the addend that follow it, for cuBLASLt's epilogue. A relu stays in the next kernel,
// since the libraries' own do not promise to pass a NaN on.
bool absorb_epilogues(Draft& draft, const CostModel& costs);

// Says of each convolution whether it should have its channels last, even if its images have not.
void choose_image_layouts(Graph& graph, bool has_tf32);

NodeId lower_product(PlanBuilder& builder, Node node, const CostModel& costs, bool has_newer_floats);

}  // namespace rl::cuda
