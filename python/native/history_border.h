#pragma once

#include <map>

#include "autograd/regions.h"
#include "python.h"

namespace rl {

// A point of our history that a torch tensor stands for.
struct Port : RefCounted {
  Port(Edge edge, Domain domain) : edge(std::move(edge)), domain(domain) {}

  // Whether a tensor or some later history still leads here.
  bool is_read() const { return edge.view ? edge.view->use_count() > 1 : edge.source->use_count() > 1; }

  Edge edge;
  Domain domain;
  nb::object weak_tensor;  // a weak reference, since the tensor's node holds the port
  bool is_anchored = false;
  bool is_hooked = false;  // PyTorch calls the point's hooks, so that they come before those that Python adds
  // A tensor that left later and did not fit the placeholder, so that a part of its gradient passes it by.
  nb::object weak_latecomer;
};

// Where a gradient leaves a region of our history for PyTorch's graph.
struct Outlet {
  Ref<Port> port;
  nb::object tensor;
  // Python's code has the tensor, and may give it another history by writing to it. It is anchored before it is used.
  bool is_exposed = false;
  nb::object placeholder = {};  // the result, for as long as it has no data because it has not left
};

// One node of PyTorch's graph, which stands for a region of our history. rushlight._autograd has the Python side.
struct Joint {
  std::vector<Outlet> sources;
  std::vector<Ref<Port>> results;  // null once a backward pass has used one up
  bool lacks_source = false;
};

// Puts the histories of one call into PyTorch's graph.
class HistoryBorder {
 public:
  // The torch tensor that is to have the tensor's history, from the next `connect` on. It has the memory of `data`.
  nb::object attach(nb::object data, const Tensor& tensor);
  // Whether its place in PyTorch's graph was made ahead of time, so that it must leave by `attach`.
  bool has_placeholder(const Tensor& tensor) const;
  // Tells of a torch tensor that has the tensor's history already. Later history will lead to it.
  void add_outlet(nb::handle object, const Tensor& tensor);
  // Goes on from a joint's forward pass, for a backward pass that records. `node` is the joint's.
  void inherit(const Joint& joint, nb::handle node);

  bool has_pending() const { return !pending_.empty(); }
  bool has_made_nodes() const { return has_made_nodes_; }
  bool has_outlets() const { return !outlets_.empty(); }
  // Makes the nodes for what is no later than the order `until`. Every leaf that they lead to has its host leaf, or is
  // given one by `make_host_leaf`.
  void connect(bool is_last, const std::function<void(const Tensor& leaf)>& make_host_leaf,
               uint64_t until = UINT64_MAX);
  // To be called before Python's code runs, and after it has.
  void anchor_outlets();
  void sweep();

 private:
  // Latest first, since each may be all that holds those before it.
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
// A tensor with no data, whose gradient goes to the history that `tensor` has now.
nb::object anchor_of(nb::handle tensor);

}  // namespace rl
