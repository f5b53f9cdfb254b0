#pragma once

#include <functional>
#include <optional>
#include <span>

#include "graph/autograd_interface.h"

// How tensors were computed, for their gradients. A gradient flows to a version of a storage, so a view needs no
// entry of its own: an edge says which elements were read.
namespace rl {

// Whether this thread records.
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
  Ref<ViewMark> view = {};  // through which they were read
};

// Stands in for a saved tensor whose value is kept in some other way, or computed again. See saving_scope.h.
struct Stash : RefCounted {
  // With no history, and in any layout.
  virtual Tensor value() = 0;
};

// A tensor as it is now, whatever is written to it later.
class Saved {
 public:
  Saved() = default;
  explicit Saved(const Tensor& tensor);

  Tensor get() const;

 private:
  friend struct AutogradNode;

  Ref<SavedStorage> saved_storage_;
  std::optional<Scalar> fill_;  // in place of a saved storage, if all elements are one known number
  Ref<Stash> stash_;            // likewise
  Edge edge_;
  DType dtype_ = DType::Float32;
  bool is_number_ = false;
};

// What a program has asked to be done with the gradient of one of its tensors.
struct GradientObservers : RefCounted {
  // Each may give a gradient to go on with. An empty one has been removed.
  std::vector<std::function<Tensor(const Tensor&)>> hooks;
  std::vector<Ref<RefCounted>> callees;  // what the hooks call, where the collector of cycles can see it
  bool retains_grad = false;
  std::function<void(const Tensor&)> on_retained;
};

// One version of a storage.
struct AutogradNode : RefCounted {
  // The gradient of one input, from that of the result. It may have a shape that the input was broadcast to, and any
  // floating dtype, or be absent. The result is there if it was asked to be kept.
  using Rule = std::function<Tensor(const Tensor& gradient, size_t input, const Tensor& result)>;

  explicit AutogradNode(const Tensor& result);
  ~AutogradNode() override;

  Tensor kept_result();
  // Lets go of what the rule needs. A later backward pass raises.
  void release_rule();

  // What the rule does with its first input, where a backward pass can make use of that.
  enum class Role : uint8_t {
    Other,
    Passes,  // the gradient goes on as it is
    Gates,   // each element of it goes on or becomes zero, by that element of the kept result alone
    Picks,   // each element of the kept result is one of the input's, whose gradient it becomes
  };

  uint64_t order;  // later ones are greater
  Dims sizes;      // with `map`, the elements that its gradient describes
  IndexMap map;
  int64_t count;  // of the storage
  DType dtype;
  Role role = Role::Other;
  bool is_leaf = false;
  bool is_hosts = false;       // a leaf that came from the host
  bool is_computed = false;    // and has a history there
  bool is_weight = false;      // a leaf that a loaded module holds
  bool lacks_weights = false;  // it may depend on weights that were not tracked
  std::atomic<int> holders{0};
  std::vector<Edge> inputs;
  Rule rule;
  Saved result;
  Tensor grad;  // of a leaf that the host does not know, or as it has been retained
  Ref<GradientObservers> observers;
  Ref<RefCounted> host_leaf;  // of a leaf: the host's tensor that takes its gradient
};

// The edge that a gradient of the tensor would take, if it needs one. For a loaded module's weights, see weights.h.
Edge edge_of(const Tensor& tensor);
// Where a backward pass has the gradient of what is read through this very edge: at its source, or for a view at a
// stand-in, which has the source's order. That is null unless it has been made.
AutogradNode* point_of(const Edge& edge);
AutogradNode& make_point(const Tensor& tensor);
AutogradNode& make_point(const Edge& edge);
// A point that only passes its gradient on to the edge. `like` has the edge's sizes.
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
// For a result whose derivative has just been recorded.
Tensor with_role(const Tensor& result, AutogradNode::Role role);
// To be called before `source`, which has the target's dtype, is written to it.
void record_write(const Tensor& target, const Tensor& source);
// Gives those who saved the storage a copy of their own. To be called before anything may change it.
void preserve_saved(Storage& storage);
// For a storage that has been changed behind our back: those who saved it raise.
void invalidate_saved(Storage& storage);
// Ends the tensor's part in any history.
void forget_history(const Tensor& tensor);

}  // namespace rl
