#include "tensor_border.h"

#include <nanobind/ndarray.h>

#include "border.h"
#include "dlpack.h"
#include "graph/derivatives.h"
#include "graph/recorder.h"
#include "graph/weights.h"
#include "ir/complex.h"
#include "loans.h"

namespace rl {
namespace {

struct ForeignBuffer final : Buffer {
  ForeignBuffer(void* data, int64_t size, nb::object owner) : Buffer(data, size), owner(std::move(owner)) {}
  // An exported tensor may be released on any thread.
  ~ForeignBuffer() override {
    if (!Py_IsInitialized()) {
      owner.release();
      pinned.release();
      return;
    }
    const nb::gil_scoped_acquire lock;
    owner.reset();
    pinned.reset();
  }

  nb::object owner;
  nb::object pinned;
};

constexpr struct {
  DType dtype;
  dlpack::TypeCode code;
  std::string_view formats;  // of the buffer protocol
} kTypeCodes[] = {
    {DType::Float32, dlpack::kFloat, "f"},     {DType::Int64, dlpack::kInt, "lq"},
    {DType::Float64, dlpack::kFloat, "d"},     {DType::Bool, dlpack::kBool, "?"},
    {DType::Int32, dlpack::kInt, "il"},        {DType::UInt8, dlpack::kUInt, "B"},
    {DType::Float16, dlpack::kFloat, "e"},     {DType::BFloat16, dlpack::kBFloat, ""},
    {DType::Int16, dlpack::kInt, "h"},         {DType::Int8, dlpack::kInt, "b"},
    {DType::Complex64, dlpack::kComplex, "F"}, {DType::Complex128, dlpack::kComplex, "D"},
};

dlpack::TypeCode code_of(DType dtype) {
  return std::ranges::find_if(kTypeCodes, [&](const auto& entry) { return entry.dtype == dtype; })->code;
}

// The storage covers just what the tensor reaches.
Tensor tensor_over(void* first, DType dtype, Dims sizes, Dims strides, nb::handle owner) {
  if (is_complex(dtype)) {
    for (int64_t& stride : strides) stride *= 2;
    sizes.push_back(2);
    strides.push_back(1);
    const Tensor pairs = tensor_over(first, part_type(dtype), std::move(sizes), std::move(strides), owner);
    pairs.impl()->domain = Domain::Complex;
    return pairs;
  }
  IndexMap map{std::move(strides)};
  const auto [low, high] = check_shape(sizes) == 0 ? std::pair<int64_t, int64_t>{0, -1} : reach_of(sizes, map);
  map.offset = -low;
  auto buffer = make_ref<ForeignBuffer>(static_cast<std::byte*>(first) + low * size_of(dtype),
                                        (high - low + 1) * size_of(dtype), nb::borrow(owner));
  return {Tensor::storage_over(std::move(buffer), dtype), std::move(sizes), std::move(map)};
}

const dlpack::ExchangeTable* exchange_table(const Torch& torch) {
  static const auto* const table = [&]() -> const dlpack::ExchangeTable* {
    const nb::object capsule = nb::getattr(torch.tensor_type, "__dlpack_c_exchange_api__", nb::none());
    if (!PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api")) return nullptr;
    const auto* found = static_cast<dlpack::ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    return found->major == 1 && found->borrow ? found : nullptr;
  }();
  return table;
}

// Absent for a tensor whose memory does not simply hold its values.
Tensor from_torch(const Torch& torch, nb::handle object) {
  static const nb::handle is_neg = python_name(Symbol("is_neg"));
  static const nb::handle requires_grad = python_name(Symbol("requires_grad"));
  const bool plain = object.type().is(torch.tensor_type) || object.type().is(torch.parameter_type);
  const dlpack::ExchangeTable* table = exchange_table(torch);
  if ((!plain || !table) && !border_function("why_foreign")(object).is_none()) return {};
  // DLPack drops the bit that says that a tensor is to be negated.
  if (object.attr(is_neg)().is(Py_True)) {
    Tensor resolved = from_torch(torch, object.attr("resolve_neg")());
    if (resolved) resolved.storage().read_only = true;
    return resolved;
  }
  dlpack::Array array{};
  nb::object capsule;
  if (table && table->borrow(object.ptr(), &array) != 0) {
    PyErr_Clear();
    return {};
  }
  if (!table) {
    capsule = torch.module.attr("to_dlpack")(object);
    array = static_cast<dlpack::Managed*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"))->array;
  }
  const auto* type = std::ranges::find_if(kTypeCodes, [&](const auto& entry) {
    return entry.code == array.type_code && 8 * size_of(entry.dtype) == array.type_bits;
  });
  const Dims sizes(array.shape, array.shape + array.rank);
  if (array.device_type != dlpack::kCpu || type == std::end(kTypeCodes) || (!array.data && product(sizes) > 0)) {
    return {};
  }
  Tensor tensor =
      tensor_over(static_cast<std::byte*>(array.data) + array.byte_offset, type->dtype, sizes,
                  array.strides ? Dims(array.strides, array.strides + array.rank) : contiguous_strides(sizes), object);
  if (is_complex(tensor) && object.attr("is_conj")().is(Py_True)) tensor.impl()->domain = Domain::Conjugate;
  const bool is_leaf = nb::getattr(object, requires_grad).is(Py_True);
  // Elements that share memory still have a gradient each.
  if (is_leaf && grad_enabled() && tensor.numel() > 0 && overlapping_axis(tensor.sizes(), tensor.strides())) {
    tensor = from_torch(torch, object.attr("detach")().attr("contiguous")());
    tensor.storage().read_only = true;
  }
  tensor.impl()->requires_grad = is_leaf;
  tensor.impl()->is_hosts = true;
  return tensor;
}

// As NumPy's one letter for the dtype, or 0.
char letter_of(std::string_view format) {
  return format == "Zf" ? 'F' : format == "Zd" ? 'D' : format.size() == 1 ? format[0] : '\0';
}

Tensor from_numpy(nb::handle object) {
  if (std::string_view(Py_TYPE(object.ptr())->tp_name) == "MaskedArray") {
    fail_as(kUnsupported, "a MaskedArray is not supported");
  }
  const nb::object memory = nb::steal(PyMemoryView_FromObject(object.ptr()));
  if (!memory.is_valid()) {
    PyErr_Clear();
  } else if (const Py_buffer& view = *PyMemoryView_GET_BUFFER(memory.ptr()); letter_of(view.format)) {
    const auto* type = std::ranges::find_if(kTypeCodes, [&](const auto& entry) {
      return entry.formats.find(letter_of(view.format)) != std::string_view::npos &&
             size_of(entry.dtype) == view.itemsize;
    });
    Dims strides(view.strides, view.strides + view.ndim);
    const auto is_aligned = [&](int64_t bytes) { return bytes % view.itemsize == 0; };
    if (type != std::end(kTypeCodes) && reinterpret_cast<intptr_t>(view.buf) % size_of(part_type(type->dtype)) == 0 &&
        std::ranges::all_of(strides, is_aligned)) {
      for (int64_t& stride : strides) stride /= view.itemsize;
      Tensor tensor = tensor_over(view.buf, type->dtype, Dims(view.shape, view.shape + view.ndim), strides, memory);
      tensor.storage().read_only = view.readonly != 0;
      return tensor;
    }
  }
  return from_numpy(border_function("native_array")(object));
}

// Keeps our memory, sizes and strides alive for as long as PyTorch uses them.
struct Export {
  explicit Export(const Tensor& tensor) : sizes(outline_of(tensor).sizes()), strides(outline_of(tensor).strides()) {
    const dlpack::Array array{tensor.data(),
                              dlpack::kCpu,
                              0,
                              static_cast<int32_t>(sizes.size()),
                              code_of(dtype_of(tensor)),
                              static_cast<uint8_t>(8 * size_of(dtype_of(tensor))),
                              1,
                              sizes.data(),
                              strides.data(),
                              0};
    // Only now is a pending tensor sure to have one.
    buffer = tensor.storage().buffer;
    versioned = {1, 0, this, [](dlpack::Versioned* self) { delete static_cast<Export*>(self->context); }, 0, array};
    managed = {array, this, [](dlpack::Managed* self) { delete static_cast<Export*>(self->context); }};
  }

  Ref<Buffer> buffer;
  Dims sizes;
  Dims strides;
  dlpack::Versioned versioned{};
  dlpack::Managed managed{};
};

// `stored` has the tensor's memory.
nb::object in_domain_of(const Tensor& tensor, const nb::object& stored) {
  return domain_of(tensor) == Domain::Conjugate ? stored.attr("conj")() : stored;
}

nb::object to_torch(const Torch& torch, const Tensor& tensor) {
  const bool holdable =
      !tensor.storage().read_only && std::ranges::none_of(tensor.strides(), [](int64_t stride) { return stride < 0; });
  auto* exported = new Export(holdable ? tensor : from_pairs(contiguous_copy(tensor), domain_of(tensor)));
  const dlpack::ExchangeTable* table = exchange_table(torch);
  if (!table) {
    const nb::object capsule = nb::steal(PyCapsule_New(&exported->managed, "dltensor", nullptr));
    return in_domain_of(tensor, torch.module.attr("from_dlpack")(capsule));
  }
  PyObject* result = nullptr;
  if (table->give(&exported->versioned, &result) != 0) throw nb::python_error();
  return in_domain_of(tensor, nb::steal(result));
}

nb::object to_numpy(const Tensor& tensor) {
  if (tensor.dtype() == DType::BFloat16) fail_as(kTypeError, "NumPy has no bfloat16; convert the result with float()");
  const Tensor outline = outline_of(tensor);
  const std::vector<size_t> shape(outline.sizes().begin(), outline.sizes().end());
  const nb::capsule owner(Ref<Buffer>(tensor.storage().buffer).detach(),
                          [](void* buffer) noexcept { static_cast<Buffer*>(buffer)->release(); });
  const nb::dlpack::dtype dtype{code_of(dtype_of(tensor)), static_cast<uint8_t>(8 * size_of(dtype_of(tensor))), 1};
  const nb::object array =
      nb::ndarray<nb::numpy>(tensor.data(), shape.size(), shape.data(), owner, outline.strides().data(), dtype).cast();
  if (tensor.storage().read_only) array.attr("setflags")(false);
  return in_domain_of(tensor, array);
}

bool is_in_use(const Tensor& tensor) { return tensor.impl()->use_count() > 1 || tensor.storage().use_count() > 1; }

// Whether `other` is another name for some of the storage's memory, and a gradient needs it.
bool holds_saved_memory_of(const Storage& other, const Storage& storage) {
  return &other != &storage && other.keepsake && other.buffer && other.buffer->overlaps(*storage.buffer);
}

Derivation* leaf_of(const Tensor& tensor) {
  return tensor.impl()->history ? tensor.impl()->history->leaf.get() : nullptr;
}

// Keeps the .grad of a result up to date with what later backward passes retain for it.
void show_retained(Derivation& point, const Edge& edge, Domain domain, nb::handle result) {
  point.watch->on_retained = [owner = &point, sizes = edge.sizes, map = edge.map, domain,
                              reference = nb::weakref(result)](const Tensor& gradient) {
    const nb::object object = reference();
    if (object.is_none()) return;
    const Tensor shaped = gradient_of_view({Ref<Derivation>(owner), sizes, map}, gradient);
    Border::current().store_attribute(object, Symbol("grad"), from_pairs(shaped, domain));
  };
}

nb::list to_list(const Dims& dims) {
  nb::list list;
  for (const int64_t dim : dims) list.append(dim);
  return list;
}

// The tensor as a view of `origin`, which has its storage.
nb::object view_of(nb::handle origin, const Tensor& tensor, bool shares_history) {
  return in_domain_of(tensor, border_function("view_of")(origin, to_list(tensor.sizes()), to_list(tensor.strides()),
                                                         tensor.offset(), is_complex(tensor), shares_history));
}

}  // namespace

bool is_torch_tensor(nb::handle object) {
  const Torch* torch = Torch::get();
  return torch && PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(torch->tensor_type.ptr()));
}

bool is_numpy_array(nb::handle object) {
  for (const PyTypeObject* type = Py_TYPE(object.ptr()); type; type = type->tp_base) {
    if (std::string_view(type->tp_name) == "numpy.ndarray") return true;
  }
  return false;
}

nb::object torch_view(const Tensor& tensor) { return to_torch(*Torch::get(), tensor); }

Tensor TensorBorder::bring_in(nb::handle object) {
  const bool is_torch = is_torch_tensor(object);
  if (!is_torch && !is_numpy_array(object)) return {};
  if (const auto known = places_.find(object.ptr()); known != places_.end()) return imports_[known->second].tensor;
  Tensor tensor = is_torch ? from_torch(*Torch::get(), object) : from_numpy(object);
  // A module's own parameters do not decide what kind its results are.
  if (!CallFrame::is_running()) note_argument(is_torch);
  if (!tensor) return {};
  static const nb::handle is_leaf = python_name(Symbol("is_leaf"));
  if (tensor.requires_grad() && !nb::getattr(object, is_leaf).is(Py_True)) edge_of(tensor).source->is_computed = true;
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

void TensorBorder::on_write(const Tensor& target) {
  const auto place = places_.find(&target.storage());
  if (place == places_.end()) return;
  Import& written = imports_[place->second];
  ++written.heard_writes;
  for (const Import& other : imports_) {
    if (holds_saved_memory_of(other.tensor.storage(), target.storage())) preserve_saved(other.tensor.storage());
  }
  if (!is_tracked(target) || written.tensor.impl()->history.get() != target.impl()->history.get()) return;
  const auto is_it = [&](const Import& known) { return known.object.is(written.object); };
  if (std::ranges::none_of(rewritten_, is_it)) rewritten_.push_back(written);
  for (const Import& other : imports_) {
    if (are_siblings(other, written)) follow_write(other.tensor, target);
  }
}

nb::handle TensorBorder::origin_of(const Tensor& tensor) const {
  const auto place = places_.find(&tensor.storage());
  if (place == places_.end() || imports_[place->second].tensor.impl() != tensor.impl()) return {};
  return imports_[place->second].object;
}

Tensor TensorBorder::tensor_of(const Derivation& leaf) const {
  const auto import = std::ranges::find(imports_, &leaf, [](const Import& each) { return leaf_of(each.tensor); });
  return import == imports_.end() || !import->is_torch ? Tensor() : import->tensor;
}

void TensorBorder::inherit(const std::vector<GradientSource>& sources, nb::handle saved) {
  saw_torch_ = true;
  inherited_ = sources;
  inherited_saved_ = nb::borrow(saved);
}

nb::handle TensorBorder::twin_for(const Tensor& leaf) {
  if (const nb::handle known = twin_of(*own_leaf(leaf))) return known;
  return make_twin(leaf,
                   leaf.storage().is_weight ? nb::object() : convert(from_pairs(detached(leaf), domain_of(leaf))));
}

void TensorBorder::make_hub() {
  Joint joint{inherited_, {}};
  nb::list sources;
  nb::list saved;
  for (const GradientSource& source : inherited_) sources.append(source.tensor);
  if (inherited_saved_.is_valid()) saved.extend(inherited_saved_);
  for (const Import& import : imports_) {
    if (!import.is_torch) continue;
    const Storage& storage = import.tensor.storage();
    if (storage.keepsake) saved.append(import.object);
    if (!leaf_of(import.tensor)) continue;
    // A tensor whose own history will lead to the joint must not be held by it.
    const bool is_rewritten = import.tensor.impl()->history->latest.get() != leaf_of(import.tensor);
    const nb::object source = is_rewritten ? autograd_function("stand_in")(import.object) : import.object;
    sources.append(source);
    joint.sources.push_back({import.tensor.impl()->history->leaf, source, domain_of(import.tensor)});
  }
  WeightScope::current().sweep();
  for (const auto& [leaf, tensor] : std::unordered_map(WeightScope::current().leaves)) {
    const auto leaf_in = [](const GradientSource& source) -> const Derivation* { return source.leaf.get(); };
    if (std::ranges::count(inherited_, leaf, leaf_in) > 0) continue;
    const nb::handle twin = twin_for(tensor);
    if (tensor.storage().keepsake) saved.append(twin);
    sources.append(twin);
    joint.sources.push_back({tensor.impl()->history->leaf, nb::borrow(twin), domain_of(tensor)});
  }
  joint_ = nb::cast(std::move(joint));
  hub_ = autograd_function("make_hub")(joint_, saved, sources);
}

nb::object TensorBorder::attach(nb::handle object, const Tensor& tensor) {
  const Edge edge = edge_of(tensor);
  if (!hub_.is_valid()) make_hub();
  std::vector<Joint::Result>& results = nb::cast<Joint&>(joint_).results;
  results.push_back({edge, domain_of(tensor)});
  nb::object attached = autograd_function("attach")(hub_, results.size() - 1, object);
  const Derivation* leaf = own_leaf(tensor);
  if (const Tensor gradient = leaf ? leaf->grad : retained_gradient(edge)) {
    attached.attr("grad") = send_out(from_pairs(gradient, domain_of(tensor)));
  }
  if (Derivation* point = retaining(edge)) show_retained(*point, edge, domain_of(tensor), attached);
  return attached;
}

nb::object TensorBorder::send_out(const Tensor& tensor) {
  if (const nb::handle origin = origin_of(tensor)) return nb::borrow(origin);
  if (const auto known = exports_.find(tensor.impl()); known != exports_.end()) return known->second.second;
  return exports_.try_emplace(tensor.impl(), tensor, convert(tensor)).first->second.second;
}

nb::object TensorBorder::convert(const Tensor& tensor) {
  tensor.data();
  const bool is_made_leaf = !tensor.impl()->is_hosts && !tensor.storage().is_weight && own_leaf(tensor);
  if (is_made_leaf && gives_torch()) return nb::borrow(twin_for(tensor));
  const bool has_history = is_tracked(tensor);
  Storage& storage = tensor.storage();
  storage.unmark_constant();
  const auto place = places_.find(&storage);
  const Import* import =
      place != places_.end() && imports_[place->second].is_torch ? &imports_[place->second] : nullptr;
  const bool shares_history =
      has_history && import && tensor.impl()->history.get() == import->tensor.impl()->history.get();
  if (gives_torch() && import && !storage.read_only && (tensor.numel() > 0 || shares_history)) {
    const nb::object view = view_of(import->object, tensor, shares_history);
    return has_history && !shares_history ? attach(view.attr("detach")(), tensor) : view;
  }
  // The caller may write to it, unseen by the history.
  if (storage.keepsake && !import) {
    preserve_saved(storage);
    Recorder::current().flush();
  }
  if (!gives_torch()) return to_numpy(tensor);
  const nb::object result = torch_tensor(tensor);
  return has_history ? attach(result, tensor) : result;
}

// Tensors that share a storage become views of one tensor, so that autograd knows of a write through any of them.
nb::object TensorBorder::torch_tensor(const Tensor& tensor) {
  const GradModeScope untracked(false);
  Storage& storage = tensor.storage();
  const bool holdable = !storage.read_only && tensor.numel() > 0 &&
                        std::ranges::none_of(tensor.strides(), [](int64_t stride) { return stride < 0; });
  if (!holdable || storage.use_count() == 1) return to_torch(*Torch::get(), tensor);
  nb::object& whole = wholes_[storage.buffer.get()];
  if (!whole.is_valid()) whole = to_torch(*Torch::get(), Tensor(Ref<Storage>(&storage), {storage.count}, {{1}}));
  return view_of(whole, tensor, false).attr("detach")();
}

void TensorBorder::report_writes() {
  rewritten_.clear();
  std::vector<const Import*> rewritten;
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
    Torch::get()->module.attr("autograd").attr("graph").attr("increment_version")(import.object);
    if (impl.history && impl.history->latest.get() != impl.history->leaf.get()) rewritten.push_back(&import);
    // What was saved before a write that we heard of has a copy already, so the rest was saved later.
    for (const Import& other : imports_) {
      if (!holds_saved_memory_of(other.tensor.storage(), storage)) continue;
      if (!were_heard) {
        fail_as(kUnsupported, "a tensor that is needed for a gradient was modified through another argument");
      }
      preserve_saved(other.tensor.storage());
    }
  }
  for (const Import* import : rewritten) preserve_saved(import->tensor.storage());
  Recorder::current().flush();
  for (const Import* import : rewritten) {
    const nb::object result = attach(import->object.attr("detach")().attr("clone")(), import->tensor);
    autograd_function("overwrite")(hub_, import->object, result);
  }
  // From here on they stand for their new values.
  for (const Import* import : rewritten) {
    History& history = *import->tensor.impl()->history;
    history.leaf = history.latest = make_ref<Derivation>(import->tensor);
    history.leaf->is_leaf = history.leaf->is_hosts = history.leaf->is_computed = true;
  }
}

void TensorBorder::refresh() {
  wholes_.clear();
  std::erase_if(exports_, [](const auto& entry) { return entry.first->use_count() == 1; });
  hub_.reset();
  std::erase_if(imports_, [](const Import& import) {
    // Its own history holds a leaf twice.
    return !is_in_use(import.tensor) && !(leaf_of(import.tensor) && leaf_of(import.tensor)->use_count() > 2);
  });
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
    const Buffer& buffer = *old.storage->buffer;
    if (now.storage().buffer->data() == buffer.data() && now.dtype() == old.storage->dtype &&
        now.sizes() == old.sizes && now.impl()->map == old.map) {
      continue;
    }
    // Our views of the old memory stay good only if that is still there.
    const nb::object& pinned = static_cast<const ForeignBuffer&>(buffer).pinned;
    const auto* start =
        pinned.is_valid() ? reinterpret_cast<std::byte*>(nb::cast<uintptr_t>(pinned.attr("data_ptr")())) : nullptr;
    if (!start || buffer.data() < start ||
        buffer.data() + buffer.size() > start + nb::cast<int64_t>(pinned.attr("nbytes")())) {
      old.storage->buffer = nullptr;
    }
    // A leaf describes its gradient by its layout.
    const bool is_reshaped =
        now.sizes() != old.sizes || now.impl()->map != old.map || now.dtype() != old.storage->dtype;
    if (is_reshaped && leaf_of(import.tensor) && !leaf_of(import.tensor)->is_computed) old.history = nullptr;
    old.storage = now.impl()->storage;
    old.sizes = now.sizes();
    old.map = now.impl()->map;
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
    auto& buffer = static_cast<ForeignBuffer&>(*import.tensor.storage().buffer);
    buffer.pinned = at_end ? border_function("fix_memory")(buffer.owner) : buffer.owner.attr("untyped_storage")();
  }
}

}  // namespace rl
