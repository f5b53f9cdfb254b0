#include "graph/tape.h"

#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "graph/primitives.h"
#include "graph/recorder.h"
#include "graph/views.h"

namespace rl {
namespace {

// Weights are shared between threads. This guards what is attached to them on first use.
std::mutex& attachments() {
  static auto& mutex = *new std::mutex;
  return mutex;
}

bool is_new_leaf(const TensorImpl& impl) {
  return impl.requires_grad && !(impl.history && impl.history->latest) && impl.storage->constant_id == 0;
}

Tensor whole_of(const Ref<Storage>& storage) { return {storage, {storage->count}, {{1}}}; }

Ref<Keepsake> keepsake_of(const Ref<Storage>& storage) {
  const std::lock_guard lock(attachments());
  if (!storage->keepsake || !storage->keepsake->retain_if_alive()) {
    Ref<Keepsake> fresh = make_ref<Keepsake>(storage);
    storage->keepsake = fresh.get();
    return fresh;
  }
  Ref<Keepsake> known(storage->keepsake);
  known->release();
  return known;
}

void set_history(const Tensor& tensor, Ref<Derivation> derivation) {
  Ref<History>& history = tensor.impl()->history;
  if (!history) history = make_ref<History>();
  history->latest = std::move(derivation);
}

}  // namespace

bool& grad_enabled() {
  thread_local bool enabled = false;
  return enabled;
}

History::History() = default;

History::~History() = default;

Keepsake::~Keepsake() {
  const std::lock_guard lock(attachments());
  if (storage->keepsake == this) storage->keepsake = nullptr;
}

void preserve_saved(Storage& storage) {
  if (!storage.keepsake) return;
  const Ref<Keepsake> keepsake = keepsake_of(Ref<Storage>(&storage));
  const GradModeScope untracked(false);
  Recorder& recorder = Recorder::current();
  // A pending value keeps its shape, so that the copy costs nothing if the storage is then replaced.
  const Tensor copy =
      storage.pending_in == &recorder ? recorder.wrap(storage.node) : clone(whole_of(keepsake->storage));
  const Ref<Storage> held = keepsake->storage;
  const std::lock_guard lock(attachments());
  storage.keepsake = nullptr;
  keepsake->storage = copy.impl()->storage;
}

Saved::Saved(const Tensor& tensor) : edge_(edge_of(tensor)), dtype_(tensor.dtype()), is_number_(tensor.is_number()) {
  if (!edge_) fill_ = Recorder::current().known_fill(tensor.storage());
  if (!fill_) keepsake_ = keepsake_of(tensor.impl()->storage);
  edge_.sizes = tensor.sizes();
  edge_.map = tensor.impl()->map;
}

Tensor Saved::get() const {
  if (!fill_ && !keepsake_) return {};
  const Tensor tensor = fill_ ? full(edge_.sizes, *fill_, dtype_) : Tensor(keepsake_->storage, edge_.sizes, edge_.map);
  tensor.impl()->is_number = is_number_;
  if (edge_ && grad_enabled()) set_history(tensor, edge_.source);
  return tensor;
}

Derivation::Derivation(const Tensor& result)
    : sizes(result.sizes()), map(result.impl()->map), count(result.storage().count), dtype(result.dtype()) {
  static std::atomic<uint64_t> made{0};
  order = ++made;
}

// A history may be too long to destroy by recursion.
Derivation::~Derivation() {
  thread_local std::vector<std::pair<std::vector<Edge>, Rule>>* postponed = nullptr;
  if (postponed) {
    postponed->emplace_back(std::move(inputs), std::move(rule));
    return;
  }
  std::vector<std::pair<std::vector<Edge>, Rule>> pending;
  postponed = &pending;
  inputs.clear();
  rule = nullptr;
  while (!pending.empty()) {
    const auto last = std::move(pending.back());
    pending.pop_back();
  }
  postponed = nullptr;
}

Tensor Derivation::kept_result() {
  Tensor tensor = result.get();
  if (tensor && !result.fill_ && grad_enabled()) set_history(tensor, Ref<Derivation>(this));
  return tensor;
}

void Derivation::release_rule() {
  rule = nullptr;
  result = {};
}

bool is_tracked(const Tensor& tensor) {
  const TensorImpl& impl = *tensor.impl();
  return (impl.history && impl.history->latest) || is_new_leaf(impl);
}

bool tracks(std::span<const Tensor> inputs) { return grad_enabled() && std::ranges::any_of(inputs, is_tracked); }

Edge edge_of(const Tensor& tensor) {
  TensorImpl& impl = *tensor.impl();
  if (is_new_leaf(impl)) {
    const auto history = make_ref<History>();
    history->leaf = history->latest = make_ref<Derivation>(tensor);
    history->leaf->is_leaf = true;
    history->leaf->is_hosts = impl.is_hosts;
    impl.history = history;
  }
  if (!impl.history || !impl.history->latest) return {};
  return {impl.history->latest, impl.sizes, impl.map};
}

Tensor record(const Tensor& result, std::span<const Tensor> inputs, Derivation::Rule rule, bool keeps_result) {
  if (!is_floating(result.dtype())) return result;
  std::vector<Edge> edges;
  for (const Tensor& input : inputs) edges.push_back(edge_of(input));
  auto derivation = make_ref<Derivation>(result);
  derivation->inputs = std::move(edges);
  derivation->rule = std::move(rule);
  result.impl()->history = nullptr;
  if (keeps_result) derivation->result = Saved(result);
  set_history(result, std::move(derivation));
  return result;
}

void record_view(const Tensor& view, const Tensor& source) {
  if (!is_floating(source.dtype())) return;
  TensorImpl& impl = *source.impl();
  if (!grad_enabled() || impl.is_cut_off || impl.storage->constant_id != 0) {
    view.impl()->is_cut_off = true;
    return;
  }
  // A later write through either must show in the history of both.
  if (!edge_of(source) && !impl.history) {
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
  const auto derivation = make_ref<Derivation>(is_whole ? target : whole_of(target.impl()->storage));
  derivation->inputs = {written};
  if (old && !is_whole) derivation->inputs.push_back({old.source, derivation->sizes, derivation->map});
  derivation->rule = [is_whole, sizes = target.sizes(), map = target.impl()->map](const Tensor& gradient, size_t input,
                                                                                  const Tensor& /*result*/) {
    if (is_whole) return gradient;
    const Tensor copy = contiguous_copy(gradient);
    const Tensor region = as_strided(copy, sizes, map.strides, map.offset);
    if (input == 1) assign(region, full({}, 0, copy.dtype()));
    return input == 0 ? region : copy;
  };
  set_history(target, derivation);
}

void forget_history(const Tensor& tensor) {
  TensorImpl& impl = *tensor.impl();
  impl.requires_grad = impl.is_cut_off = false;
  impl.history = nullptr;
}

}  // namespace rl
