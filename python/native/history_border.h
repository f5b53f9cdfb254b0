#pragma once

#include <map>

#include "autograd/regions.h"
#include "python.h"

namespace rl {

// A point of our history that corresponds to a torch tensor: an input or an output of a Joint.
struct Port : RefCounted {
  Port(Edge edge, Domain domain) : edge(std::move(edge)), domain(domain) {}

  // Whether a tensor or a later autograd node still references this point.
  bool is_read() const { return edge.view ? edge.view->use_count() > 1 : edge.source->use_count() > 1; }

  Edge edge;
  Domain domain;
  nb::object weak_tensor;  // a weak reference, since the tensor's node holds the port
  bool is_anchored = false;
  bool is_hooked = false;  // PyTorch calls the point's hooks, so that they run before any that Python adds
  // A tensor that was sent out later and did not fit this port's placeholder. Part of its gradient bypasses it, so
  // hooks on it are refused.
  nb::object weak_latecomer;
};

// A port with its torch tensor. A gradient passes here from a region of our history into PyTorch's graph.
struct Outlet {
  Ref<Port> port;
  nb::object tensor;
  // Python's code can reach `tensor`, and may change its history by writing to it. So it must be anchored before use.
  bool is_exposed = false;
  nb::object placeholder = {};  // `tensor`, while it is a placeholder that has not been given data and sent out
};

// One node of PyTorch's graph, which stands for a region of our history. rushlight._autograd has the Python side.
struct Joint {
  std::vector<Outlet> sources;
  std::vector<Ref<Port>> results;  // null once a backward pass has freed one
  bool lacks_source = false;
};

// Puts the histories of one call into PyTorch's graph.
class HistoryBorder {
 public:
  // Returns a torch tensor with the memory of `data`. The next connect() gives it the history of `tensor`.
  nb::object attach(nb::object data, const Tensor& tensor);
  // Whether a placeholder for the tensor is in PyTorch's graph already, so that it must be sent out through attach().
  bool has_placeholder(const Tensor& tensor) const;
  // Registers a torch tensor that already has this tensor's history in PyTorch. Later regions take it as a source.
  void add_outlet(nb::handle object, const Tensor& tensor);
  // Continues the history of a joint, for a backward pass with create_graph. `node` is the joint's grad_fn.
  void inherit(const Joint& joint, nb::handle node);

  bool has_pending() const { return !pending_.empty(); }
  bool has_made_nodes() const { return has_made_nodes_; }
  bool has_outlets() const { return !outlets_.empty(); }
  // Creates PyTorch's nodes for the attached tensors whose AutogradNode::order is at most `until`. A leaf that they
  // depend on and that has no host leaf gets one from `make_host_leaf`.
  void connect(bool is_last, const std::function<void(const Tensor& leaf)>& make_host_leaf,
               uint64_t until = UINT64_MAX);
  // Call anchor_outlets() before Python's code runs, and sweep() afterwards.
  void anchor_outlets();
  void sweep();

 private:
  // Newest first, since dropping one outlet may release the last reference to older ones.
  using Outlets = std::map<std::pair<uint64_t, const AutogradNode*>, Outlet, std::greater<>>;

  static Outlets::key_type key_of(const AutogradNode& point) { return {point.order, &point}; }
  void make_node(const Region& region, Outlets& leaving, bool is_last,
                 const std::function<void(const Tensor& leaf)>& make_host_leaf);

  Outlets outlets_;
  Outlets pending_;
  bool has_made_nodes_ = false;
  bool is_backward_ = false;
};

// A function of the package's rushlight._autograd.
nb::object autograd_function(const char* name);
// A tensor with no data, whose gradient goes to the present history of `tensor` even if `tensor` is later written.
nb::object anchor_of(nb::handle tensor);

}  // namespace rl
