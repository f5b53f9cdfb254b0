#pragma once

#include "autograd/tape.h"

namespace rl {

struct Seed {
  Edge edge;
  Tensor gradient;
};

struct BackwardOptions {
  bool keeps_history = false;
  // Points. If there are any, only what leads to these is computed, and their gradients are the result. Otherwise
  // those of all leaves are.
  std::vector<Ref<AutogradNode>> targets = {};
  // Whether the history ends at the targets. What lies behind them, and their own hooks, are then left to another pass.
  bool stops_at_targets = false;
  bool accumulates = false;  // it is, or is a part of, a backward() that has been given no inputs
};

// Each gradient has the sizes of its autograd node. They are tensors like any other, so with gradients enabled they
// have a history of their own.
std::vector<std::pair<Ref<AutogradNode>, Tensor>> run_backward(std::vector<Seed> seeds, const BackwardOptions& options);

// Of the pass that this thread is in. True outside any.
bool backward_accumulates();

// The leaves that the edges lead to.
std::vector<Ref<AutogradNode>> leaves_behind(std::span<const Seed> seeds);
// What a gradient that run_backward gave says about a view of that autograd node.
Tensor gradient_of_view(const Edge& view, const Tensor& gradient);
bool has_gradient_of_view(const Edge& view);
// The reverse.
Tensor gradient_of_source(const Edge& view, const Tensor& gradient);
GradientObservers& observers_of(AutogradNode& point);
// The edge's point, if that retains its gradient.
AutogradNode* retaining(const Edge& edge);
// What it has retained, in the edge's shape. Absent if there is nothing.
Tensor retained_gradient(const Edge& edge);
// Undoes a broadcast.
Tensor sum_to(const Tensor& x, const Dims& sizes);

}  // namespace rl
