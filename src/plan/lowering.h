#pragma once

#include "graph/graph.h"
#include "kernels/kernel.h"

namespace rl {

// A builder that knows which of its nodes are constant, and turns heavy primitives into ones that kernels have.
class PlanBuilder : public GraphBuilder {
 public:
  explicit PlanBuilder(Target target) : target_(target) {}

  bool is_constant(NodeId id);
  // A copy that is made on every run, and that nothing else shares.
  NodeId private_copy(NodeId source);
  // The node, in row-major memory of its own.
  NodeId dense(NodeId id);

  // `uses` counts the products in the graph that share `right`, and so would share its packing.
  NodeId matmul(NodeId left, NodeId right, int64_t uses);
  NodeId convolution(NodeId input, NodeId weight, const Dims& shape, const ConvGeometry& geometry);
  // Reduces in the order of memory, accurately, and in a way that threads can share.
  NodeId reduction(Prim prim, NodeId source, size_t kept_axes);

 private:
  // left [rows..., depth...] times right [rows..., depth..., N] gives [rows..., N]. `right` has size 1 where rows share
  // it.
  struct Product {
    NodeId left;
    NodeId right;
    size_t row_rank;
    int64_t rows_sharing;
  };

  NodeId product_of(NodeId left, NodeId right, size_t row_rank, int64_t uses);
  NodeId as_dot_products(const Product& product);
  NodeId as_tiles(const Product& product, int64_t uses);
  int panel_width(int64_t columns, DType dtype, bool fixed_shape) const;
  NodeId in_memory(NodeId id);
  NodeId laid_out(NodeId id, const Dims& order);
  NodeId broadcast(NodeId id, const Dims& shape);

  Target target_;
  std::vector<bool> constant_;
};

// The most rows that a tile of `vectors` columns can hold in registers.
int max_tile_rows(Target target, int vectors);
// The time for one step of depth, in half cycles, on two multipliers and two load ports.
int64_t tile_step_cost(int64_t rows, int64_t vectors);

}  // namespace rl
