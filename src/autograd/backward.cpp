// The backward pass. It visits autograd nodes from newest to oldest, sums the gradients that arrive at each, runs its
// hooks, and applies its rule to get the gradients of its inputs. Views have no nodes, so an edge's gradient is added
// into the elements that the edge read. For y = x[0] * x[1], both edges of y lead to x's node, and each adds to one row
// of x's gradient.

#include "autograd/backward.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "autograd/partial_sum.h"
#include "base/error.h"
#include "graph/devices.h"
#include "graph/math.h"
#include "graph/views.h"

namespace rl {
namespace {

using Role = AutogradNode::Role;

bool reads_the_same(const Edge& edge) {
  const AutogradNode& source = *edge.source;
  if (edge.sizes != source.sizes || edge.map.offset != source.map.offset) return false;
  for (size_t axis = 0; axis < edge.sizes.size(); ++axis) {
    if (edge.sizes[axis] != 1 && edge.map.strides[axis] != source.map.strides[axis]) return false;
  }
  return true;
}

bool covers(const Dims& sizes, const IndexMap& map, int64_t count) {
  return map.offset == 0 && product(sizes) == count && is_dense(sizes, map.strides);
}

// The gradient of the elements that a Role::Picks node chose, before it is scattered to the input's shape. If the input
// is a Role::Masks node, its mask can be applied to this smaller gradient. In max_pool(relu(x)), the pooled values give
// the mask, so the relu's large result need not be kept.
struct Picked {
  AutogradNode::Rule spread;
  Tensor gradient;
  Tensor values;
};

// Accumulates the gradient of one autograd node from the edges that read it.
class Sum {
 public:
  void add(const Edge& edge, const Tensor& given, const std::optional<Picked>& origin = {}) {
    const bool is_all = !source && reads_the_same(edge) && given.sizes() == edge.sizes &&
                        given.dtype() == edge.source->dtype && given.device() == edge.source->device;
    picked = is_all ? origin : std::nullopt;
    source = edge.source;
    const DeviceScope scope(source->device);
    Tensor gradient = to_device(cast(sum_to(given, edge.sizes), source->dtype), source->device);
    if (reads_the_same(edge)) return add_whole(gradient);
    if (gradient.numel() == 0) return;
    IndexMap map = edge.map;
    Dims repeated;
    for (int64_t axis = 0; axis < gradient.rank(); ++axis) {
      int64_t& stride = map.strides[axis];
      if (stride == 0 && edge.sizes[axis] > 1) repeated.push_back(axis);
      if (stride >= 0) continue;
      gradient = reversed(gradient, axis);
      map.offset += (edge.sizes[axis] - 1) * stride;
      stride = -stride;
    }
    if (!repeated.empty()) gradient = reduce(Prim::ReduceSum, gradient, repeated, true);
    if (covers(gradient.sizes(), map, source->count) && covers(source->sizes, source->map, source->count)) {
      const Dims order = axes_by_stride(source->sizes, source->map.strides);
      const Tensor in_memory = permute(gradient, axes_by_stride(gradient.sizes(), map.strides));
      return add_whole(permute(reshape(in_memory, permuted(source->sizes, order)), inverse_permutation(order)));
    }
    parts_.add(gradient, map, source->count);
  }

  Tensor total() {
    const DeviceScope scope(source->device);
    if (parts_) add_whole(as_strided(parts_.total(), source->sizes, source->map.strides, source->map.offset));
    return whole_ ? whole_ : full(source->sizes, 0, source->dtype);
  }

  Ref<AutogradNode> source;
  Edge onward;                   // if `source` stands in for a view: where the total goes next
  std::optional<Picked> picked;  // set if the only contribution came from a Role::Picks node

 private:
  void add_whole(const Tensor& gradient) { whole_ = whole_ ? whole_ + gradient : gradient; }

  Tensor whole_;
  PartialSum parts_;
};

Tensor watched(AutogradNode& point, Tensor gradient) {
  const Ref<GradientObservers> observers = point.observers;
  if (!observers) return gradient;
  // A hook may add or remove hooks.
  for (const auto& hook : std::vector(observers->hooks)) {
    if (hook) gradient = hook(gradient);
  }
  if (!observers->retains_grad) return gradient;
  point.grad = point.grad ? point.grad + gradient : clone(gradient);
  if (observers->on_retained) observers->on_retained(point.grad);
  return gradient;
}

using Points = std::unordered_set<const AutogradNode*>;

thread_local const BackwardOptions* running_pass = nullptr;

bool passes_view_among(const Edge& edge, const Points& points) {
  for (Edge at{edge.source, {}, {}, edge.view}; at.view; at.view = at.view->parent) {
    if (points.contains(point_of(at))) return true;
  }
  return false;
}

// The nodes reachable from the seeds without passing through `ends`, oldest first.
std::vector<AutogradNode*> all_behind(std::span<const Seed> seeds, const Points& ends = {}) {
  std::vector<AutogradNode*> found;
  std::unordered_set<const AutogradNode*> seen;
  const auto visit = [&](const Edge& edge) {
    if (!edge || (!ends.empty() && passes_view_among(edge, ends))) return;
    if (seen.insert(edge.source.get()).second) found.push_back(edge.source.get());
  };
  for (const Seed& seed : seeds) visit(seed.edge);
  for (size_t done = 0; done < found.size();) {
    const AutogradNode* next = found[done++];
    if (!ends.contains(next)) std::ranges::for_each(next->inputs, visit);
  }
  std::ranges::sort(found, {}, &AutogradNode::order);
  return found;
}

}  // namespace

Tensor sum_to(const Tensor& x, const Dims& sizes) {
  if (x.sizes() == sizes) return x;
  const int64_t lead = x.rank() - std::ssize(sizes);
  Dims axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axis < lead || sizes[axis - lead] != x.sizes()[axis]) axes.push_back(axis);
  }
  return reshape(reduce(Prim::ReduceSum, x, axes, false), sizes);
}

std::vector<Ref<AutogradNode>> leaves_behind(std::span<const Seed> seeds) {
  std::vector<Ref<AutogradNode>> leaves;
  for (AutogradNode* grad_node : all_behind(seeds)) {
    if (grad_node->is_leaf) leaves.emplace_back(grad_node);
  }
  return leaves;
}

bool can_reach_leaf(const Edge& edge) {
  std::unordered_set<const AutogradNode*> seen;
  for (std::vector<const AutogradNode*> pending{edge.source.get()}; !pending.empty();) {
    const AutogradNode* next = pending.back();
    pending.pop_back();
    if (!next || !seen.insert(next).second) continue;
    if (next->is_leaf) return true;
    if (!next->rule) continue;
    for (const Edge& input : next->inputs) pending.push_back(input.source.get());
  }
  return false;
}

bool backward_accumulates() { return !running_pass || running_pass->accumulates; }

bool has_gradient_of_view(const Edge& view) {
  const AutogradNode& source = *view.source;
  return reads_the_same(view) || (!source.is_leaf && covers(view.sizes, view.map, source.count) &&
                                  covers(source.sizes, source.map, source.count));
}

Tensor gradient_of_view(const Edge& view, const Tensor& gradient) {
  if (reads_the_same(view)) return gradient;
  const AutogradNode& source = *view.source;
  if (!has_gradient_of_view(view)) {
    fail_as(kUnsupported, "the gradient of a view that was made before its source required grad is not supported");
  }
  const Tensor in_memory = contiguous_copy(permute(gradient, axes_by_stride(source.sizes, source.map.strides)));
  return as_strided(in_memory, view.sizes, view.map.strides, 0);
}

Tensor gradient_of_source(const Edge& view, const Tensor& gradient) {
  Sum sum;
  sum.add(view, gradient);
  return sum.total();
}

GradientObservers& observers_of(AutogradNode& point) {
  if (!point.observers) point.observers = make_ref<GradientObservers>();
  return *point.observers;
}

AutogradNode* retaining(const Edge& edge) {
  AutogradNode* point = point_of(edge);
  return point && point->observers && point->observers->retains_grad ? point : nullptr;
}

Tensor retained_gradient(const Edge& edge) {
  AutogradNode* point = retaining(edge);
  return point && point->grad ? gradient_of_view({Ref<AutogradNode>(point), edge.sizes, edge.map}, point->grad)
                              : Tensor();
}

std::vector<std::pair<Ref<AutogradNode>, Tensor>> run_backward(std::vector<Seed> seeds,
                                                               const BackwardOptions& options) {
  const std::unique_ptr<const BackwardOptions*, std::function<void(const BackwardOptions**)>> pass(
      &running_pass, [outer = std::exchange(running_pass, &options)](const BackwardOptions** slot) { *slot = outer; });
  Points targets;
  for (const Ref<AutogradNode>& target : options.targets) targets.insert(target.get());
  std::unordered_set<const AutogradNode*> useful;
  const auto is_useful = [&](const Edge& edge) {
    return edge && (useful.contains(edge.source.get()) || passes_view_among(edge, targets));
  };
  const auto is_wanted = [&](const AutogradNode& at) { return targets.empty() ? at.is_leaf : targets.contains(&at); };
  for (const AutogradNode* grad_node : all_behind(seeds, options.stops_at_targets ? targets : Points())) {
    if (is_wanted(*grad_node) || std::ranges::any_of(grad_node->inputs, is_useful)) useful.insert(grad_node);
  }

  // A node is older than all its readers, so the newest pending node has its whole gradient. The key is (order, view
  // depth, node), descending: the stand-ins for a node's views are visited before the node, the deepest view first.
  std::map<std::tuple<uint64_t, size_t, const AutogradNode*>, Sum, std::greater<>> sums;
  const auto pass_on = [&](const Edge& edge, const Tensor& gradient, const std::optional<Picked>& origin = {}) {
    for (Edge at{edge.source, {}, {}, edge.view}; at.view; at.view = at.view->parent) {
      AutogradNode* point = point_of(at);
      if (!point || !(point->observers || targets.contains(point))) continue;
      const Edge inner{Ref<AutogradNode>(point), edge.sizes, edge.map};
      if (!reads_the_same(inner) && overlapping_axis(point->sizes, point->map.strides)) {
        fail_as(kUnsupported, "the gradient of a view whose elements share memory is not supported; clone it first");
      }
      size_t depth = 0;
      for (const ViewMark* mark = at.view.get(); mark; mark = mark->parent.get()) ++depth;
      Sum& sum = sums[{point->order, depth, point}];
      sum.onward = {edge.source, point->sizes, point->map, at.view->parent};
      return sum.add(inner, gradient);
    }
    sums[{edge.source->order, 0, nullptr}].add(edge, gradient, origin);
  };
  for (const Seed& seed : std::exchange(seeds, {})) {
    if (is_useful(seed.edge)) pass_on(seed.edge, seed.gradient);
  }
  std::vector<std::pair<Ref<AutogradNode>, Tensor>> results;
  while (!sums.empty()) {
    Sum sum = std::move(sums.extract(sums.begin()).mapped());
    AutogradNode& grad_node = *sum.source;
    if (options.stops_at_targets && !grad_node.is_leaf && targets.contains(&grad_node)) {
      results.emplace_back(sum.source, sum.total());
      continue;
    }
    if (grad_node.observers) sum.picked.reset();
    const Tensor gradient = watched(grad_node, sum.total());
    if (is_wanted(grad_node)) results.emplace_back(sum.source, gradient);
    if (is_useful(sum.onward)) pass_on(sum.onward, gradient);
    if (std::ranges::none_of(grad_node.inputs, is_useful)) continue;
    if (!grad_node.rule) {
      fail("trying to go backward through the graph a second time; pass retain_graph=True the first time");
    }
    const DeviceScope scope(grad_node.device);
    const Tensor result = grad_node.kept_result();
    for (size_t i = 0; i < grad_node.inputs.size(); ++i) {
      const Edge& input = grad_node.inputs[i];
      if (!is_useful(input)) continue;
      const Role role = i == 0 ? grad_node.role : Role::Other;
      if (role == Role::Masks && sum.picked) {
        const auto& [spread, few, values] = *sum.picked;
        pass_on(input, spread(grad_node.rule(few, 0, values), 0, values));
      } else if (const Tensor part = grad_node.rule(gradient, i, result)) {
        pass_on(input, part,
                role == Role::Picks    ? Picked{grad_node.rule, gradient, result}
                : role == Role::Passes ? sum.picked
                                       : std::nullopt);
      }
    }
    if (!options.keeps_history) grad_node.release_rule();
  }
  return results;
}

}  // namespace rl
