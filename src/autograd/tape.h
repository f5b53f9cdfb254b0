#pragma once

#include <functional>
#include <optional>
#include <span>

#include "graph/autograd_interface.h"

// The autograd graph. A node is one version of a storage, and an edge says which of its elements an operation read, so
// a view needs no node:
//
//   y = x * 2     # node A, with an edge to the leaf x
//   y[0] = z      # node B, the next version of y's storage, with edges to z and to A
//   w = y[1] + 1  # node C, with an edge that reads row 1 of B
//
// A "point" is a node at which a gradient can be observed. A view gets one, called a stand-in, only when its own
// gradient is needed, as for a hook.
namespace rl {

// Whether this thread records history.
bool& grad_enabled();

class GradModeScope {
 public:
  explicit GradModeScope(bool enabled) : outer_(std::exchange(grad_enabled(), enabled)) {}
  GradModeScope(const GradModeScope&) = delete;
  GradModeScope& operator=(const GradModeScope&) = delete;
  ~GradModeScope() { grad_enabled() = outer_; }

 private:
  bool outer_;
};

struct AutogradNode;

struct Edge {
  explicit operator bool() const { return static_cast<bool>(source); }

  Ref<AutogradNode> source;
  Dims sizes = {};
  IndexMap map = {};
  Ref<ViewMark> view = {};  // the chain of views through which the elements were read, if any
};

// Stands in for a saved tensor whose value is kept in some other way, or computed again. See saving_scope.h.
struct Stash : RefCounted {
  // The tensor's value. It has no history, and its strides may differ from the original's.
  virtual Tensor value() = 0;
};

// A tensor saved for the backward pass. It keeps its present value even if the original is written to later.
class Saved {
 public:
  Saved() = default;
  explicit Saved(const Tensor& tensor);

  Tensor get() const;

 private:
  friend struct AutogradNode;

  Ref<SavedStorage> saved_storage_;
  std::optional<Scalar> fill_;  // in place of a saved storage, if all elements are one known number
  Ref<Stash> stash_;            // in place of a saved storage, if a SavingScope took the tensor
  Edge edge_;
  DType dtype_ = DType::Float32;
  bool is_number_ = false;
};

// The hooks and the retain_grad() request on the gradient of one tensor.
struct GradientObservers : RefCounted {
  // Each hook returns the gradient to continue with. A removed hook leaves an empty function.
  std::vector<std::function<Tensor(const Tensor&)>> hooks;
  std::vector<Ref<RefCounted>> callees;  // the objects that the hooks call, listed for the CycleCollector
  bool retains_grad = false;
  std::function<void(const Tensor&)> on_retained;
};

// One version of a storage.
struct AutogradNode : RefCounted {
  // Computes the gradient of one input from that of the result. It may return an absent tensor, any floating dtype, or
  // a shape that the input was broadcast to. `result` is absent unless record() was given keeps_result.
  using Rule = std::function<Tensor(const Tensor& gradient, size_t input, const Tensor& result)>;

  explicit AutogradNode(const Tensor& result);
  ~AutogradNode() override;

  Tensor kept_result();
  // Lets go of what the rule needs. A later backward pass raises.
  void release_rule();

  // How the rule treats the gradient of its first input. The backward pass uses this to mask a max pooling's small
  // gradient in place of a relu's large one (see Picked in backward.cpp).
  enum class Role : uint8_t {
    Other,
    Passes,  // the gradient passes through unchanged
    Masks,   // each element passes or becomes zero, depending only on that element of the result, as in relu
    Picks,   // each element of the result is an element of the input, which gets its gradient, as in max pooling
  };

  uint64_t order;  // of creation; newer nodes have greater numbers
  Dims sizes;      // with `map`, the elements that its gradient describes
  IndexMap map;
  int64_t count;  // the number of elements in the storage
  DType dtype;
  Device device;
  Role role = Role::Other;
  bool is_leaf = false;
  bool is_from_host = false;   // a leaf that came from the host
  bool is_computed = false;    // a leaf here, but the result of an operation in the host's autograd
  bool is_weight = false;      // a leaf that a loaded module holds
  bool lacks_weights = false;  // it may depend on weights that were not tracked
  // How many tensors' histories have this node as their latest version.
  std::atomic<int> holders{0};
  std::vector<Edge> inputs;
  Rule rule;
  Saved result;
  Tensor grad;  // of a leaf that the host does not know, or as it has been retained
  Ref<GradientObservers> observers;
  Ref<RefCounted> host_leaf;  // for a leaf: the host's tensor that receives its gradient
};

// The edge along which the tensor's gradient flows. Empty if it needs no gradient, or is a weight that this call does
// not track (weights.h).
Edge edge_of(const Tensor& tensor);
// The node that holds the gradient of the tensor that the edge reads. That is the edge's source, or for a view a
// stand-in node with the source's `order`. Null for a view whose stand-in make_point() has not created.
AutogradNode* point_of(const Edge& edge);
AutogradNode& make_point(const Tensor& tensor);
AutogradNode& make_point(const Edge& edge);
// A new identity node, which passes its gradient on to `edge`. `like` has the edge's sizes.
Ref<AutogradNode> point_before(Edge edge, const Tensor& like);
bool is_tracked(const Tensor& tensor);
// Whether an operation on these must be recorded.
bool tracks(std::span<const Tensor> inputs);
inline bool tracks(std::initializer_list<Tensor> inputs) { return tracks(std::span(inputs)); }

// Makes `rule` the derivative of a new tensor, in place of any that it has.
Tensor record(const Tensor& result, std::span<const Tensor> inputs, AutogradNode::Rule rule, bool keeps_result = false);
inline Tensor record(const Tensor& result, std::initializer_list<Tensor> inputs, AutogradNode::Rule rule,
                     bool keeps_result = false) {
  return record(result, std::span(inputs), std::move(rule), keeps_result);
}
// Sets the role of the node that record() has just made for `result`.
Tensor with_role(const Tensor& result, AutogradNode::Role role);
// Records a write in the target's history. Call it before the write. `source` has the target's dtype.
void record_write(const Tensor& target, const Tensor& source);
// Moves the tensors that were saved from this storage to a copy of it. Call it before anything may change the storage.
void preserve_saved(Storage& storage);
// For a storage that was changed outside Rushlight: reading a tensor that was saved from it will raise.
void invalidate_saved(Storage& storage);
// Detaches the tensor in place.
void forget_history(const Tensor& tensor);

}  // namespace rl
