#pragma once

#include "autograd/tape.h"

namespace rl {

struct Seed {
  Edge edge;
  Tensor gradient;
};

struct BackwardOptions {
  bool keeps_history = false;
  // If there are targets, only the paths to them are computed, and their gradients are the result, as in
  // torch.autograd.grad. Otherwise the result has the gradients of all leaves. Each target comes from point_of().
  std::vector<Ref<AutogradNode>> targets = {};
  // Stop at the targets, leaving their hooks and the nodes upstream of them to another backward pass.
  bool stops_at_targets = false;
  bool accumulates = false;  // this is (part of) a backward() without `inputs`, so it adds to every leaf's .grad
};

// Each gradient has the sizes of its autograd node. They are tensors like any other, so with gradients enabled they
// have a history of their own.
std::vector<std::pair<Ref<AutogradNode>, Tensor>> run_backward(std::vector<Seed> seeds, const BackwardOptions& options);

// BackwardOptions::accumulates of the pass that this thread is running. True outside any pass.
bool backward_accumulates();

// The leaves that are reachable from the seeds.
std::vector<Ref<AutogradNode>> leaves_behind(std::span<const Seed> seeds);
// Whether a backward pass could come from the edge to a leaf, past no node that an earlier pass has used up.
bool can_reach_leaf(const Edge& edge);
// Converts the gradient of `view.source`, as run_backward gives it, into the gradient of the view.
Tensor gradient_of_view(const Edge& view, const Tensor& gradient);
bool has_gradient_of_view(const Edge& view);
// The reverse: converts the gradient of a view into that of its source.
Tensor gradient_of_source(const Edge& view, const Tensor& gradient);
GradientObservers& observers_of(AutogradNode& point);
// point_of(edge) if retain_grad() was called on it, and otherwise null.
AutogradNode* retaining(const Edge& edge);
// The gradient that retain_grad() has kept, in the edge's shape. An absent tensor if there is none.
Tensor retained_gradient(const Edge& edge);
// Undoes a broadcast.
Tensor sum_to(const Tensor& x, const Dims& sizes);

}  // namespace rl
