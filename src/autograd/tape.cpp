#include "autograd/tape.h"

#include <algorithm>
#include <mutex>

#include "autograd/backward.h"
#include "autograd/derivatives.h"
#include "autograd/saving_scope.h"
#include "autograd/weights.h"
#include "base/error.h"
#include "graph/recorder.h"
#include "graph/views.h"

namespace rl {
namespace {

// Weights are shared between threads. This guards what is attached to them on first use.
std::mutex& attachments() {
  static auto& mutex = *new std::mutex;
  return mutex;
}

bool has_history(const TensorImpl& impl) { return impl.history && impl.history->latest; }

// Whether it is a weight, or a view of one, that this call does not track.
bool is_skipped(const TensorImpl& impl) {
  if (!impl.storage->is_weight) return false;
  WeightScope& scope = WeightScope::current();
  if (scope.tracks || !(impl.requires_grad || (has_history(impl) && impl.history->latest->is_weight))) return false;
  scope.has_skipped |= grad_enabled();
  return true;
}

void set_inputs(AutogradNode& grad_node, std::vector<Edge> inputs) {
  const auto lacks = [](const Edge& edge) { return edge && edge.source->lacks_weights; };
  grad_node.lacks_weights = WeightScope::current().has_skipped || std::ranges::any_of(inputs, lacks);
  grad_node.inputs = std::move(inputs);
}

// After an in-place write, retain_grad() applies to the tensor's new value, so it moves to the new node.
void pass_retention(AutogradNode* from, AutogradNode& to) {
  GradientObservers& observers = observers_of(to);
  observers.retains_grad = std::exchange(from->observers->retains_grad, false);
  observers.on_retained = std::exchange(from->observers->on_retained, nullptr);
}

Tensor whole_of(const Ref<Storage>& storage) { return {storage, {storage->count}, {{1}}}; }

Ref<SavedStorage> saved_storage_of(const Ref<Storage>& storage) {
  const std::lock_guard lock(attachments());
  if (!storage->saved_storage || !storage->saved_storage->retain_if_alive()) {
    Ref<SavedStorage> fresh = make_ref<SavedStorage>(storage);
    storage->saved_storage = fresh.get();
    return fresh;
  }
  Ref<SavedStorage> known(storage->saved_storage);
  known->release();
  return known;
}

void set_history(const Tensor& tensor, Ref<AutogradNode> grad_node) {
  Ref<History>& history = tensor.impl()->history;
  if (!history) history = make_ref<History>();
  history->latest = std::move(grad_node);
}

// Reattaches a stashed value to its history. It needs an identity node, since its strides may no longer match the edge.
Tensor rejoined(const Tensor& value, Edge edge) {
  const Tensor copy = clone(value);
  set_history(copy, point_before(std::move(edge), copy));
  return copy;
}

bool is_intact(const SavedStorage& saved_storage) {
  if (!saved_storage.storage) return false;
  const auto* shared = dynamic_cast<const SharedBuffer*>(saved_storage.storage->buffer.get());
  return !shared || !shared->has_changed();
}

}  // namespace

SavingScope*& SavingScope::current() {
  thread_local SavingScope* scope = nullptr;
  return scope;
}

Saved SavingScope::keep(const Tensor& tensor) {
  struct Plain final : SavingScope {
    Ref<Stash> stash(const Tensor& /*tensor*/) override { return nullptr; }
  } const plain;
  return Saved(detached(tensor));
}

History::History() = default;

History::~History() = default;

ViewMark::ViewMark(Ref<ViewMark> parent, Dims sizes, IndexMap map)
    : parent(std::move(parent)), sizes(std::move(sizes)), map(std::move(map)) {}

// A loop may build a chain of views that is too long to destroy by recursion.
ViewMark::~ViewMark() {
  while (parent && parent->use_count() == 1) parent = std::exchange(parent->parent, nullptr);
}

SavedStorage::~SavedStorage() {
  const std::lock_guard lock(attachments());
  if (storage && storage->saved_storage == this) storage->saved_storage = nullptr;
}

void preserve_saved(Storage& storage) {
  if (!storage.saved_storage) return;
  const Ref<SavedStorage> saved_storage = saved_storage_of(Ref<Storage>(&storage));
  const GradModeScope untracked(false);
  Recorder& recorder = Recorder::current();
  // A pending value keeps its shape, so that the copy costs nothing if the storage is then replaced.
  const Tensor copy = storage.pending_in == &recorder ? recorder.wrap(storage.node, storage.device)
                                                      : clone(whole_of(saved_storage->storage));
  const Ref<Storage> held = saved_storage->storage;
  const std::lock_guard lock(attachments());
  storage.saved_storage = nullptr;
  saved_storage->storage = copy.impl()->storage;
}

void invalidate_saved(Storage& storage) {
  if (!storage.saved_storage) return;
  const Ref<SavedStorage> saved_storage = saved_storage_of(Ref<Storage>(&storage));
  const Ref<Storage> held = saved_storage->storage;
  const std::lock_guard lock(attachments());
  storage.saved_storage = nullptr;
  saved_storage->storage = nullptr;
}

Saved::Saved(const Tensor& tensor) : edge_(edge_of(tensor)), dtype_(tensor.dtype()), is_number_(tensor.is_number()) {
  if (SavingScope* scope = SavingScope::current(); scope && !is_number_) stash_ = scope->stash(tensor);
  if (!stash_ && !edge_) fill_ = Recorder::current().known_fill(tensor.storage());
  if (!stash_ && !fill_) saved_storage_ = saved_storage_of(tensor.impl()->storage);
  edge_.sizes = tensor.sizes();
  edge_.map = tensor.impl()->map;
}

Tensor Saved::get() const {
  if (stash_) return edge_ && grad_enabled() ? rejoined(stash_->value(), edge_) : stash_->value();
  if (!fill_ && !saved_storage_) return {};
  if (saved_storage_ && !is_intact(*saved_storage_)) {
    fail("a tensor that is needed for a gradient has been modified in place");
  }
  const Tensor tensor =
      fill_ ? full(edge_.sizes, *fill_, dtype_) : Tensor(saved_storage_->storage, edge_.sizes, edge_.map);
  tensor.impl()->is_number = is_number_;
  if (edge_ && grad_enabled()) {
    set_history(tensor, edge_.source);
    tensor.impl()->view_mark = edge_.view;
  }
  return tensor;
}

AutogradNode::AutogradNode(const Tensor& result)
    : sizes(result.sizes()),
      map(result.impl()->map),
      count(result.storage().count),
      dtype(result.dtype()),
      device(result.device()) {
  static std::atomic<uint64_t> made{0};
  order = ++made;
}

// A history may be too long to destroy by recursion.
AutogradNode::~AutogradNode() {
  using Parts = std::tuple<std::vector<Edge>, Rule, Ref<RefCounted>>;
  thread_local std::vector<Parts>* postponed = nullptr;
  if (postponed) {
    postponed->emplace_back(std::move(inputs), std::move(rule), std::move(host_leaf));
    return;
  }
  std::vector<Parts> pending;
  postponed = &pending;
  inputs.clear();
  rule = nullptr;
  host_leaf = nullptr;
  while (!pending.empty()) {
    const auto last = std::move(pending.back());
    pending.pop_back();
  }
  postponed = nullptr;
}

Tensor AutogradNode::kept_result() {
  Tensor tensor = result.get();
  if (!tensor || result.fill_ || !grad_enabled()) return tensor;
  if (result.stash_) return rejoined(tensor, {Ref<AutogradNode>(this), sizes, map});
  set_history(tensor, Ref<AutogradNode>(this));
  return tensor;
}

void AutogradNode::release_rule() {
  rule = nullptr;
  result = {};
}

bool is_tracked(const Tensor& tensor) {
  const TensorImpl& impl = *tensor.impl();
  return (impl.requires_grad || has_history(impl)) && !is_skipped(impl);
}

bool tracks(std::span<const Tensor> inputs) { return grad_enabled() && std::ranges::any_of(inputs, is_tracked); }

Edge edge_of(const Tensor& tensor) {
  TensorImpl& impl = *tensor.impl();
  if (is_skipped(impl)) return {};
  const bool is_weight = impl.requires_grad && impl.storage->is_weight;
  std::unique_lock lock(attachments(), std::defer_lock);
  if (is_weight) lock.lock();
  if (impl.requires_grad && !has_history(impl)) {
    const auto history = make_ref<History>();
    history->leaf = history->latest = make_ref<AutogradNode>(tensor);
    history->leaf->is_leaf = true;
    history->leaf->is_from_host = impl.is_from_host;
    impl.history = history;
  }
  if (!has_history(impl)) return {};
  Edge edge{impl.history->latest, impl.sizes, impl.map, impl.view_mark};
  if (is_weight) {
    if (edge.source->is_leaf && !edge.source->is_weight) edge.source->is_weight = true;
    lock.unlock();
  }
  if (impl.requires_grad && edge.source->is_leaf && !impl.is_from_host) {
    WeightScope::current().add_leaf(*edge.source, tensor);
  }
  return edge;
}

AutogradNode* point_of(const Edge& edge) {
  if (!edge || !edge.view) return edge.source.get();
  const auto& stand_ins = edge.view->stand_ins;
  const auto found = std::ranges::find(stand_ins, edge.source->order, [](const auto& each) { return each->order; });
  return found == stand_ins.end() ? nullptr : found->get();
}

AutogradNode& make_point(const Tensor& tensor) {
  if (AutogradNode* leaf = own_leaf(tensor)) return *leaf;
  const Edge edge = edge_of(tensor);
  if (!edge) fail("this tensor does not require grad");
  if (edge.view && !point_of(edge)) std::tie(edge.view->sizes, edge.view->map) = std::tie(edge.sizes, edge.map);
  return make_point(edge);
}

AutogradNode& make_point(const Edge& edge) {
  if (AutogradNode* known = point_of(edge)) return *known;
  const auto storage = make_ref<Storage>(edge.source->dtype, edge.source->count, edge.source->device);
  const Tensor view(make_ref<TensorImpl>(storage, edge.view->sizes, edge.view->map));
  AutogradNode& stand_in = *edge.view->stand_ins.emplace_back(make_ref<AutogradNode>(view));
  stand_in.order = edge.source->order;
  return stand_in;
}

Ref<AutogradNode> point_before(Edge edge, const Tensor& like) {
  auto point = make_ref<AutogradNode>(like);
  set_inputs(*point, {std::move(edge)});
  point->rule = [](const Tensor& gradient, size_t, const Tensor&) { return gradient; };
  return point;
}

Tensor record(const Tensor& result, std::span<const Tensor> inputs, AutogradNode::Rule rule, bool keeps_result) {
  if (!is_floating(result.dtype())) return result;
  std::vector<Edge> edges;
  for (const Tensor& input : inputs) edges.push_back(edge_of(input));
  auto grad_node = make_ref<AutogradNode>(result);
  set_inputs(*grad_node, std::move(edges));
  grad_node->rule = std::move(rule);
  result.impl()->history = nullptr;
  result.impl()->view_mark = nullptr;
  if (keeps_result) grad_node->result = Saved(result);
  set_history(result, std::move(grad_node));
  return result;
}

Tensor with_role(const Tensor& result, AutogradNode::Role role) {
  if (has_history(*result.impl())) result.impl()->history->latest->role = role;
  return result;
}

void record_view(const Tensor& view, const Tensor& source) {
  if (!is_floating(source.dtype())) return;
  TensorImpl& impl = *source.impl();
  const bool is_plain_constant = impl.storage->constant_id != 0 && !WeightScope::current().tracks;
  if (!grad_enabled() || impl.is_cut_off || is_skipped(impl) || is_plain_constant) {
    view.impl()->is_cut_off = true;
    return;
  }
  // A later write through either must show in the history of both.
  if (edge_of(source)) {
    view.impl()->view_mark = make_ref<ViewMark>(impl.view_mark, view.sizes(), view.impl()->map);
  } else if (!impl.history) {
    const std::lock_guard lock(attachments());
    if (!impl.history) impl.history = make_ref<History>();
  }
  view.impl()->history = impl.history;
}

void record_write(const Tensor& target, const Tensor& source) {
  if (!is_floating(target.dtype()) || target.numel() == 0 || !tracks({target, source})) return;
  if (target.impl()->is_cut_off) {
    fail("a view that was made with gradients off, or of a constant, cannot take a value that requires grad");
  }
  const Edge old = edge_of(target);
  if (old && old.source->is_leaf && !old.source->is_computed) {
    fail("a leaf that requires grad, or a view of one, cannot be changed in place");
  }
  const Edge written = edge_of(source);
  const bool is_whole = target.numel() == target.storage().count && is_dense(target.sizes(), target.strides());
  const auto grad_node = make_ref<AutogradNode>(is_whole ? target : whole_of(target.impl()->storage));
  std::vector<Edge> inputs{written};
  if (old && !is_whole) inputs.push_back({old.source, grad_node->sizes, grad_node->map});
  set_inputs(*grad_node, std::move(inputs));
  grad_node->rule = [is_whole, sizes = target.sizes(), map = target.impl()->map](const Tensor& gradient, size_t input,
                                                                                 const Tensor& /*result*/) {
    if (is_whole) return gradient;
    const Tensor copy = contiguous_copy(gradient);
    const Tensor region = as_strided(copy, sizes, map.strides, map.offset);
    if (input == 1) assign(region, full({}, 0, copy.dtype()));
    return input == 0 ? region : copy;
  };
  if (is_whole) grad_node->role = AutogradNode::Role::Passes;
  set_history(target, grad_node);
  if (AutogradNode* whole = retaining({old.source})) pass_retention(whole, *grad_node);
  if (AutogradNode* part = old.view ? retaining(old) : nullptr) pass_retention(part, make_point(target));
}

void forget_history(const Tensor& tensor) {
  TensorImpl& impl = *tensor.impl();
  impl.requires_grad = impl.is_cut_off = false;
  impl.history = nullptr;
  impl.view_mark = nullptr;
}

}  // namespace rl
