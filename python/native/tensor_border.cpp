#include "tensor_border.h"

#include "array_border.h"
#include "autograd/backward.h"
#include "autograd/derivatives.h"
#include "autograd/saving_scope.h"
#include "autograd/weights.h"
#include "border.h"
#include "graph/recorder.h"
#include "graph/views.h"
#include "runtime/complex.h"
#include "runtime/protocol.h"
#include "runtime/quantized.h"
#include "shared_weights.h"

namespace rl {
namespace {

// It takes a tensor or a list of them.
void increment_version(nb::handle tensors) {
  static const nb::handle function =
      nb::object(Torch::get()->module.attr("autograd").attr("graph").attr("increment_version")).release();
  function(tensors);
}

// Makes what PyTorch does in its scope invisible to torch.func. Under `grad`, even a view of a plain tensor is wrapped,
// and the wrapper would stand for our tensor after the transform has ended.
class OutsideTransforms {
 public:
  OutsideTransforms() {
    if (Context::current().host_mode) stack_ = autograd_function("suspend_transforms")();
  }
  OutsideTransforms(const OutsideTransforms&) = delete;
  OutsideTransforms& operator=(const OutsideTransforms&) = delete;
  ~OutsideTransforms() {
    if (!stack_.is_valid()) return;
    const nb::error_scope pending;
    Py_XDECREF(PyObject_CallMethod(stack_.ptr(), "close", nullptr));
  }

 private:
  nb::object stack_;
};

bool is_in_use(const Tensor& tensor) { return tensor.impl()->use_count() > 1 || tensor.storage().use_count() > 1; }

// Whether `other` overlaps the storage's memory, and has been saved for a backward pass.
bool holds_saved_memory_of(const Storage& other, const Storage& storage) {
  return &other != &storage && other.saved_storage && other.buffer && other.buffer->overlaps(*storage.buffer);
}

AutogradNode* leaf_of(const Tensor& tensor) {
  return tensor.impl()->history ? tensor.impl()->history->leaf.get() : nullptr;
}

// Whether anything other than the tensor's own History references its leaf.
bool has_read_leaf(const Tensor& tensor) {
  const AutogradNode* leaf = leaf_of(tensor);
  return leaf && leaf->use_count() > 1 + (tensor.impl()->history->latest.get() == leaf);
}

uint64_t latest_order(const Tensor& tensor) {
  const History* history = tensor.impl()->history.get();
  return history && history->latest ? history->latest->order : 0;
}

// Gives an imported tensor and its views a new leaf, which represents the value and history that it now has in PyTorch.
void restart_history(const Tensor& tensor) {
  Ref<History>& history = tensor.impl()->history;
  if (!history) history = make_ref<History>();
  history->leaf = make_ref<AutogradNode>(tensor);
  history->leaf->is_leaf = history->leaf->is_from_host = history->leaf->is_computed = true;
  history->latest = history->leaf;
}

bool is_computed(nb::handle object) {
  static const nb::handle is_leaf = python_name(Symbol("is_leaf"));
  return !nb::getattr(object, is_leaf).is(Py_True);
}

// Whether a view in its chain has a hook or retain_grad, so that its gradient must pass through our backward pass.
bool passes_watched_view(const Tensor& tensor) {
  const Edge edge = edge_of(tensor);
  for (Edge at{edge.source, {}, {}, edge.view}; at.view; at.view = at.view->parent) {
    if (const AutogradNode* point = point_of(at); point && point->observers) return true;
  }
  return false;
}

// Whether it shares its history with other tensors, and can be sent out as a torch view of their common base.
bool can_leave_as_view(const Tensor& tensor) {
  const History& history = *tensor.impl()->history;
  const AutogradNode& source = *history.latest;
  return history.use_count() > 1 && !source.is_leaf && can_share(tensor) && tensor.numel() > 0 &&
         source.map.offset == 0 && product(source.sizes) == tensor.storage().count &&
         is_dense(source.sizes, source.map.strides) && !passes_watched_view(tensor);
}

ForeignBuffer& buffer_of(const Tensor& import) { return static_cast<ForeignBuffer&>(*import.storage().buffer); }

// Keeps the .grad of a result up to date with what later backward passes retain for it.
void show_retained(AutogradNode& point, const Edge& edge, Domain domain, nb::handle result) {
  point.observers->on_retained = [owner = &point, sizes = edge.sizes, map = edge.map, domain,
                                  reference = nb::weakref(result)](const Tensor& gradient) {
    const nb::object object = reference();
    if (object.is_none()) return;
    const Tensor shaped = gradient_of_view({Ref<AutogradNode>(owner), sizes, map}, gradient);
    Border::current().store_attribute(object, Symbol("grad"), from_pairs(shaped, domain));
  };
}

// The tensor as a view of `origin`, which has its storage.
nb::object view_of(nb::handle origin, const Tensor& tensor, bool shares_history, int64_t origins_offset = 0) {
  return in_domain_of(tensor,
                      border_function("view_of")(origin, to_list(tensor.sizes()), to_list(tensor.strides()),
                                                 tensor.offset() - origins_offset, is_complex(tensor), shares_history));
}

}  // namespace

Tensor TensorBorder::bring_in(nb::handle object) {
  const bool is_torch = is_torch_tensor(object);
  if (!is_torch && !is_numpy_array(object)) return {};
  if (const auto known = places_.find(object.ptr()); known != places_.end()) return imports_[known->second].tensor;
  Tensor tensor = is_torch ? from_torch(*Torch::get(), object) : from_numpy(object);
  // Only arguments decide whether results are torch tensors or arrays, not the parameters that running code reads.
  if (!CallFrame::is_running()) note_argument(is_torch);
  if (!tensor) return {};
  if (tensor.requires_grad() && is_computed(object)) edge_of(tensor).source->is_computed = true;
  if (!is_torch && is_marked_as_leaf(object)) tensor.impl()->requires_grad = true;
  places_[object.ptr()] = places_[&tensor.storage()] = imports_.size();
  imports_.push_back({nb::borrow(object), tensor, is_torch});
  for (const Import& earlier : rewritten_) {
    if (are_siblings(imports_.back(), earlier)) follow_write(tensor, earlier.tensor);
  }
  return tensor;
}

bool TensorBorder::are_siblings(const Import& a, const Import& b) {
  const Storage& first = a.tensor.storage();
  const Storage& second = b.tensor.storage();
  if (&first == &second || !a.is_torch || !b.is_torch || first.dtype != second.dtype || !first.buffer ||
      !second.buffer || !first.buffer->overlaps(*second.buffer)) {
    return false;
  }
  const auto root_of = [](const nb::object& object) {
    const nb::object base = object.attr("_base");
    return base.is_none() ? object : base;
  };
  return root_of(a.object).is(root_of(b.object));
}

// It spares a look at every other import, where those are many.
bool TensorBorder::may_have_aliases(const Storage& storage) {
  constexpr size_t kFewImports = 32;
  if (imports_.size() <= kFewImports || !storage.buffer) return true;
  for (; traced_imports_ < imports_.size(); ++traced_imports_) {
    if (const Storage& other = imports_[traced_imports_].tensor.storage(); other.buffer) footprint_.add(other);
  }
  return footprint_.overlaps_another(storage);
}

void TensorBorder::on_write(const Tensor& target) {
  const auto place = places_.find(&target.storage());
  if (place == places_.end()) return;
  Import& written = imports_[place->second];
  History* history = written.tensor.impl()->history.get();
  const bool changes_history = is_tracked(target) && history == target.impl()->history.get();
  const auto is_it = [&](const Import& known) { return known.object.is(written.object); };
  if (changes_history && std::ranges::none_of(rewritten_, is_it)) {
    try {
      if (written.is_torch) in_python([&] { autograd_function("check_writable")(written.object); });
    } catch (const Error&) {
      history->latest = history->leaf;
      throw;
    }
    rewritten_.push_back(written);
  }
  ++written.heard_writes;
  if (!may_have_aliases(target.storage())) return;
  for (const Import& other : imports_) {
    if (holds_saved_memory_of(other.tensor.storage(), target.storage())) preserve_saved(other.tensor.storage());
  }
  if (!changes_history) return;
  for (const Import& other : imports_) {
    if (are_siblings(other, written)) follow_write(other.tensor, target);
  }
}

nb::handle TensorBorder::origin_of(const Tensor& tensor) const {
  const auto place = places_.find(&tensor.storage());
  if (place == places_.end() || imports_[place->second].tensor.impl() != tensor.impl()) return {};
  return imports_[place->second].object;
}

nb::handle TensorBorder::owner_of(const Storage& storage) const {
  const auto place = places_.find(&storage);
  return place != places_.end() && imports_[place->second].is_torch ? nb::handle(imports_[place->second].object)
                                                                    : nb::handle();
}

Tensor TensorBorder::tensor_of(const AutogradNode& leaf) const {
  const auto import = std::ranges::find(imports_, &leaf, [](const Import& each) { return leaf_of(each.tensor); });
  return import == imports_.end() || !import->is_torch ? Tensor() : import->tensor;
}

nb::handle TensorBorder::host_leaf_for(const Tensor& leaf) {
  if (const nb::handle known = host_leaf_of(*own_leaf(leaf))) return known;
  return make_host_leaf(leaf,
                        leaf.storage().is_weight ? nb::object() : convert(from_pairs(detached(leaf), domain_of(leaf))));
}

// Gives the imports' leaves their host leaves now, since a history or a backward function may outlive this border.
void TensorBorder::assign_host_leaves() {
  for (const Import& import : imports_) {
    if (!import.is_torch) continue;
    if (import.tensor.impl()->requires_grad && is_in_use(import.tensor)) edge_of(import.tensor);
    AutogradNode* leaf = leaf_of(import.tensor);
    if (!leaf || leaf->host_leaf || !(has_read_leaf(import.tensor) || is_in_use(import.tensor))) continue;
    set_host_leaf(*leaf, leaf->is_computed ? anchor_of(import.object) : import.object, domain_of(import.tensor));
  }
}

void TensorBorder::connect(bool is_last) {
  gathers_histories_ = false;
  if (!histories_.has_pending() && !(is_last && histories_.has_made_nodes())) return;
  assign_host_leaves();
  if (histories_.has_pending()) histories_.connect(is_last, [&](const Tensor& leaf) { host_leaf_for(leaf); });
}

nb::object TensorBorder::attach(nb::object data, const Tensor& tensor) {
  nb::object attached = histories_.attach(std::move(data), tensor);
  const Edge edge = edge_of(tensor);
  if (const Tensor gradient = retained_gradient(edge)) {
    attached.attr("grad") = send_out(from_pairs(gradient, domain_of(tensor)));
  }
  if (AutogradNode* point = retaining(edge)) show_retained(*point, edge, domain_of(tensor), attached);
  if (!gathers_histories_) connect(/*is_last=*/false);
  return attached;
}

nb::object TensorBorder::send_out(const Tensor& tensor) {
  if (const nb::handle origin = origin_of(tensor)) return nb::borrow(origin);
  if (const auto known = exports_.find(tensor.impl()); known != exports_.end()) return known->second.object;
  const bool is_alias = leaves_as_alias(tensor);
  Sent sent{tensor, convert(tensor), gives_torch() && !is_alias && can_share(tensor)};
  sent.reported_order = latest_order(tensor);
  return exports_.try_emplace(tensor.impl(), std::move(sent)).first->second.object;
}

nb::object TensorBorder::alias_of(const Tensor& tensor) {
  tensor.data();
  tensor.storage().is_private = false;
  const nb::handle owner = owner_of(tensor.storage());
  const bool has_counter = owner && can_share(tensor) && version_of(owner);
  return has_counter ? view_of(owner, tensor, false).attr("detach")() : torch_view(owner ? clone(tensor) : tensor);
}

nb::object TensorBorder::convert(const Tensor& tensor) {
  const OutsideTransforms outside;
  tensor.data();
  tensor.storage().is_private = false;
  if (is_quantized(tensor)) {
    // NumPy has no such dtype, so with no PyTorch it gets the values.
    if (!Torch::get()) return convert(dequantized(tensor));
    tensor.storage().unmark_constant();
    return torch_view(tensor);
  }
  const bool has_history = is_tracked(tensor);
  Storage& storage = tensor.storage();
  const nb::handle owner = owner_of(storage);
  if (!tensor.impl()->is_from_host && gives_torch() && own_leaf(tensor)) {
    if (!storage.is_weight) return nb::borrow(host_leaf_for(tensor));
    storage.unmark_constant();
    if (has_history) return nb::borrow(host_leaf_for(tensor));
  }
  storage.unmark_constant();
  const bool shares_history =
      has_history && owner && tensor.impl()->history.get() == imports_[places_[&storage]].tensor.impl()->history.get();
  std::optional<TorchGradScope> recording;
  if (has_history && gives_torch()) recording.emplace(GradMode{.is_enabled = true});
  if (gives_torch() && owner && !storage.read_only && (tensor.numel() > 0 || shares_history)) {
    if (!shares_history || !leaves_as_alias(tensor)) {
      const nb::object view = view_of(owner, tensor, false);
      return has_history ? attach(view.attr("detach")(), tensor) : view;
    }
    return tracked_view(owner, tensor);
  }
  // The caller may write to the result unnoticed, so give the backward pass its own copy.
  if (storage.saved_storage && !owner) {
    preserve_saved(storage);
    Recorder::current().flush();
  }
  if (!gives_torch()) return to_numpy(tensor);
  if (has_history) {
    const bool is_result = gathers_histories_ && !CallFrame::is_running();
    const bool has_base = is_result && can_leave_as_view(tensor) && !histories_.has_placeholder(tensor);
    return has_base ? view_of_base(tensor) : attach(torch_tensor(tensor), tensor);
  }
  const bool is_inference = storage.is_inference && !storage.is_weight;
  if (is_inference != torch_is_in_inference_mode()) recording.emplace(GradMode{.is_inference = is_inference});
  return torch_tensor(tensor);
}

// Whether it can be sent out as a plain torch view of the imported tensor that owns its storage.
bool TensorBorder::leaves_as_alias(const Tensor& tensor) const {
  return owner_of(tensor.storage()) &&
         !(is_tracked(tensor) && (histories_.has_placeholder(tensor) || passes_watched_view(tensor)));
}

// Makes a torch view of `root`, which has the tensor's storage and history. The view is built through each intermediate
// view that the program still holds, so that those receive its gradient too.
nb::object TensorBorder::tracked_view(nb::handle root, const Tensor& tensor) {
  const TensorImpl& impl = *tensor.impl();
  const Ref<ViewMark> mark = impl.view_mark;
  const bool is_as_marked = mark && !is_complex(tensor) && mark->sizes == impl.sizes && mark->map == impl.map;
  if (is_as_marked && views_.contains(mark.get())) return views_[mark.get()].second;
  ViewMark* parent = mark ? mark->parent.get() : nullptr;
  while (parent && (parent->holders == 0 || product(parent->sizes) == 0 ||
                    overlapping_axis(parent->sizes, parent->map.strides))) {
    parent = parent->parent.get();
  }
  nb::object origin = nb::borrow(root);
  if (parent) {
    const RecursionGuard guard;
    const Tensor between(impl.storage, parent->sizes, parent->map);
    between.impl()->history = impl.history;
    between.impl()->view_mark = Ref<ViewMark>(parent);
    origin =
        !can_share(between) || histories_.has_placeholder(between) ? nb::borrow(root) : tracked_view(root, between);
  }
  nb::object view = view_of(origin, tensor, true, origin.is(root) ? 0 : parent->map.offset);
  if (mark) histories_.add_outlet(view, tensor);
  if (is_as_marked) views_[mark.get()] = {mark, view};
  return view;
}

// Results that share a history become views of one base, so that a later write to any shows in all their histories.
nb::object TensorBorder::view_of_base(const Tensor& tensor) {
  const TensorImpl& impl = *tensor.impl();
  const AutogradNode& source = *impl.history->latest;
  for (const auto& [other, sent] : exports_) {
    if (bases_.contains(source.order)) break;
    if (sent.is_shared && other->history.get() == impl.history.get() && !other->view_mark &&
        other->sizes == source.sizes && other->map == source.map) {
      bases_[source.order] = {sent.object, other->domain};
    }
  }
  if (!bases_.contains(source.order)) {
    const Tensor whole(impl.storage, source.sizes, source.map);
    whole.impl()->history = impl.history;
    if (is_complex(tensor) && lie_as_complex(whole)) whole.impl()->domain = Domain::Complex;
    bases_[source.order] = {attach(torch_tensor(whole), whole), domain_of(whole)};
  }
  const auto [base, domain] = bases_[source.order];
  if (!impl.view_mark && impl.domain == domain && impl.sizes == source.sizes && impl.map == source.map) return base;
  assign_host_leaves();
  histories_.connect(/*is_last=*/false, [&](const Tensor& leaf) { host_leaf_for(leaf); }, source.order);
  if (!is_computed(base)) histories_.connect(/*is_last=*/false, [&](const Tensor& leaf) { host_leaf_for(leaf); });
  return tracked_view(base, tensor);
}

// Tensors that share a storage become views of one tensor, so that autograd knows of a write through any of them.
nb::object TensorBorder::torch_tensor(const Tensor& tensor) {
  const GradModeScope untracked(false);
  Storage& storage = tensor.storage();
  if (!can_share(tensor) || tensor.numel() == 0 || storage.use_count() == 1) {
    return to_torch_result(*Torch::get(), tensor);
  }
  nb::object& whole = wholes_[storage.buffer.get()];
  if (!whole.is_valid()) whole = to_torch_result(*Torch::get(), Tensor(Ref<Storage>(&storage), {storage.count}, {{1}}));
  return view_of(whole, tensor, false).attr("detach")();
}

// Gives a torch tensor the history of `tensor`, whose value it already holds, by a copy_ that PyTorch records.
void TensorBorder::overwrite(nb::handle object, const Tensor& tensor) {
  const TorchGradScope recording({.is_enabled = true});
  const nb::object value = attach(object.attr("detach")().attr("clone")(), tensor);
  connect(/*is_last=*/false);
  histories_.anchor_outlets();
  object.attr("copy_")(value);
  histories_.add_outlet(object, tensor);
}

void TensorBorder::report_writes() {
  rewritten_.clear();
  std::vector<Import> rewritten;
  std::optional<nb::list> written;
  for (const Import& import : imports_) {
    if (!import.is_torch || import.tensor.storage().writes == import.reported_writes) continue;
    (written ? *written : written.emplace()).append(import.object);
  }
  if (written) increment_version(*written);
  for (Import& import : imports_) {
    if (!import.is_torch) continue;
    const TensorImpl& impl = *import.tensor.impl();
    if (std::exchange(import.reported_requires_grad, impl.requires_grad) != impl.requires_grad) {
      import.object.attr(impl.requires_grad ? "requires_grad_" : "detach_")();
    }
    Storage& storage = import.tensor.storage();
    const uint64_t writes = storage.writes - std::exchange(import.reported_writes, storage.writes);
    const bool were_heard = std::exchange(import.heard_writes, 0) == writes;
    if (writes == 0) continue;
    if (impl.history && impl.history->latest.get() != impl.history->leaf.get()) rewritten.push_back(import);
    if (!may_have_aliases(storage)) continue;
    // on_write copies what was saved before each write. If it saw every write, anything still saved is newer.
    for (const Import& other : imports_) {
      if (!holds_saved_memory_of(other.tensor.storage(), storage)) continue;
      if (!were_heard) {
        fail_as(kUnsupported, "a tensor that is needed for a gradient was modified through another argument");
      }
      preserve_saved(other.tensor.storage());
    }
  }
  for (const Import& import : rewritten) preserve_saved(import.tensor.storage());
  if (written) Recorder::current().flush();
  if (!rewritten.empty()) assign_host_leaves();
  for (const Import& import : rewritten) overwrite(import.object, import.tensor);
  for (const Import& import : rewritten) restart_history(import.tensor);
  if (!exports_.empty()) report_writes_to_sent();
  gathers_histories_ = true;
}

void TensorBorder::report_writes_to_sent() {
  std::vector<Sent> rewritten;
  std::vector<const TensorImpl*> outdated;
  for (auto& [impl, sent] : exports_) {
    const uint64_t writes = sent.tensor.storage().writes;
    if (std::exchange(sent.reported_writes, writes) != writes && sent.is_shared) increment_version(sent.object);
    const uint64_t order = latest_order(sent.tensor);
    if (std::exchange(sent.reported_order, order) == order) continue;
    // If Python no longer holds the object, forget it: the tensor is simply converted again when next sent out.
    const bool is_kept = sent.is_shared && Py_REFCNT(sent.object.ptr()) > 1 && order != 0 && !own_leaf(sent.tensor) &&
                         sent.tensor.numel() > 0 && !overlapping_axis(sent.tensor.sizes(), sent.tensor.strides());
    is_kept ? rewritten.push_back(sent) : outdated.push_back(impl);
  }
  for (const TensorImpl* impl : outdated) exports_.erase(impl);
  for (const Sent& sent : rewritten) overwrite(sent.object, sent.tensor);
}

void TensorBorder::before_python() {
  connect(/*is_last=*/false);
  assign_host_leaves();
  histories_.anchor_outlets();
  pin(/*at_end=*/false);
  for (auto& [impl, sent] : exports_) {
    // A weight that Python replaces is followed by its SharedWeight.
    if (!sent.shown && is_torch_tensor(sent.object) && !sent.tensor.storage().is_weight) {
      sent.shown = from_torch(*Torch::get(), sent.object);
    }
  }
  if (in_inference_mode()) return;
  for (Import& import : imports_) {
    if (import.is_torch) import.version = version_of(import.object);
  }
  for (auto& [impl, sent] : exports_) {
    if (!sent.is_shared) continue;
    sent.version = version_of(sent.object);
    if (!sent.tensor.storage().is_weight) preserve_saved(sent.tensor.storage());
  }
  Recorder::current().flush();
}

// As by y.unsqueeze_(0) or y.data = z, on a tensor that the call has made.
void TensorBorder::follow_pythons_reshapes() {
  for (auto& [impl, sent] : exports_) {
    if (!sent.shown || impl->use_count() == 1) continue;
    const Tensor now = from_torch(*Torch::get(), sent.object);
    if (now && now.dtype() == sent.tensor.dtype()) sent.tensor.impl()->quantizer = now.impl()->quantizer;
    // Such a tensor was imported as a copy, whose address means nothing.
    const bool is_copy = now && now.storage().read_only;
    if (now && now.dtype() == sent.shown.dtype() && now.sizes() == sent.shown.sizes() &&
        (is_copy || (now.impl()->map == sent.shown.impl()->map &&
                     now.storage().buffer->data() == sent.shown.storage().buffer->data()))) {
      continue;
    }
    TensorImpl& ours = *sent.tensor.impl();
    const Buffer& memory = *ours.storage->buffer;
    const Buffer* used = now ? now.storage().buffer.get() : nullptr;
    if (!used || is_copy || now.dtype() != sent.tensor.dtype() || ours.requires_grad || used->data() < memory.data() ||
        used->data() + used->size() > memory.data() + memory.size()) {
      fail_as(kUnsupported,
              "Python has replaced the memory or the layout of a tensor that this call made and still uses; let it "
              "return the new tensor");
    }
    ours.sizes = now.sizes();
    ours.map = {now.strides(), now.offset() + (used->data() - memory.data()) / size_of(now.dtype())};
    sent.shown = now;
  }
}

void TensorBorder::follow_pythons_writes() {
  forget_footprint();
  for (Import& import : imports_) {
    if (!import.is_torch) continue;
    const std::optional<int64_t> version = std::exchange(import.version, std::nullopt);
    ForeignBuffer& buffer = buffer_of(import.tensor);
    if (buffer.has_changed()) invalidate_saved(import.tensor.storage());
    buffer.saved_version.reset();
    if (version && version != version_of(import.object) && is_computed(import.object)) restart_history(import.tensor);
  }
  for (auto& [impl, sent] : exports_) {
    const std::optional<int64_t> version = std::exchange(sent.version, std::nullopt);
    if (!version || version == version_of(sent.object)) continue;
    if (sent.tensor.storage().is_weight) invalidate_saved(sent.tensor.storage());
    if (!is_computed(sent.object) || sent.tensor.impl()->is_cut_off) continue;
    const Tensor written = from_torch(*Torch::get(), sent.object);
    if (!written || written.sizes() != sent.tensor.sizes()) continue;
    restart_history(written);
    set_host_leaf(*leaf_of(written), anchor_of(sent.object), domain_of(written));
    const GradModeScope tracked(true);
    record_write(sent.tensor, written);
    sent.reported_writes = ++sent.tensor.storage().writes;
    sent.reported_order = latest_order(sent.tensor);
  }
}

void TensorBorder::refresh() {
  connect(/*is_last=*/false);
  follow_pythons_reshapes();
  follow_pythons_writes();
  wholes_.clear();
  bases_.clear();
  std::erase_if(views_, [](const auto& entry) { return entry.first->holders == 0; });
  std::erase_if(exports_, [](const auto& entry) { return entry.first->use_count() == 1; });
  histories_.sweep();
  forget_footprint();
  std::erase_if(imports_,
                [](const Import& import) { return !is_in_use(import.tensor) && !has_read_leaf(import.tensor); });
  for (Import& import : imports_) {
    if (!import.is_torch || import.tensor.storage().read_only) continue;
    TensorImpl& old = *import.tensor.impl();
    const Tensor now = from_torch(*Torch::get(), import.object);
    if (!now) {
      fail_as(kUnsupported, "Python has moved a tensor that this call is using to where Rushlight cannot read it");
    }
    if (old.requires_grad && !now.impl()->requires_grad) forget_history(import.tensor);
    import.reported_requires_grad = old.requires_grad = now.impl()->requires_grad;
    old.domain = domain_of(now);
    old.quantizer = now.impl()->quantizer;
    const Buffer& buffer = *old.storage->buffer;
    if (now.storage().buffer->data() == buffer.data() && now.dtype() == old.storage->dtype &&
        now.sizes() == old.sizes && now.impl()->map == old.map) {
      continue;
    }
    // Our views of the old memory stay valid only if the pinned storage still covers it.
    if (!static_cast<const ForeignBuffer&>(buffer).is_still_pinned()) old.storage->buffer = nullptr;
    // A leaf node records the tensor's layout, so a new layout needs a new leaf.
    const bool is_reshaped =
        now.sizes() != old.sizes || now.impl()->map != old.map || now.dtype() != old.storage->dtype;
    if (is_reshaped && leaf_of(import.tensor) && !leaf_of(import.tensor)->is_computed) old.history = nullptr;
    old.storage = now.impl()->storage;
    old.sizes = now.sizes();
    old.map = now.impl()->map;
    if (is_reshaped && leaf_of(import.tensor)) restart_history(import.tensor);
    import.reported_writes = 0;
  }
  places_.clear();
  for (size_t i = 0; i < imports_.size(); ++i) {
    places_[imports_[i].object.ptr()] = places_[&imports_[i].tensor.storage()] = i;
  }
}

void TensorBorder::pin(bool at_end) {
  if (at_end) exports_.clear();
  for (const Import& import : imports_) {
    if (!import.is_torch || (at_end && !is_in_use(import.tensor))) continue;
    ForeignBuffer& buffer = buffer_of(import.tensor);
    buffer.pinned = at_end ? border_function("fix_memory")(buffer.owner) : buffer.owner.attr("untyped_storage")();
    if (!import.tensor.storage().saved_storage) continue;
    buffer.saved_version = version_of(buffer.owner);
    // An inference tensor has no version counter to reveal a later write, so the backward pass needs its own copy.
    if (!buffer.saved_version) {
      preserve_saved(import.tensor.storage());
      Recorder::current().flush();
    }
    // Detach to avoid a cycle: the caller may give the tensor a history that includes ours, as in x += f(x).
    const AutogradNode* leaf = leaf_of(import.tensor);
    if (at_end && (!leaf || leaf->is_computed)) buffer.owner = buffer.owner.attr("detach")();
  }
}

}  // namespace rl
