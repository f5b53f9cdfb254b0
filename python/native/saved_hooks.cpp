#include "saved_hooks.h"

#include "autograd/derivatives.h"
#include "border.h"
#include "torch_modes.h"

namespace rl {

struct SavedTensorHooks::Packed final : Stash {
  explicit Packed(const Tensor& tensor) : kept(keep(tensor)), sizes(tensor.sizes()), dtype(tensor.dtype()) {}

  // Caches the result: a rule may ask several times, but a checkpoint's hook can unpack only once.
  Tensor value() override {
    if (!packed.is_valid()) return kept.get();
    Recorder::current().flush();
    const Tensor tensor = in_python([&] { return Border::current().tensors().bring_in(packed.attr("unpack")()); });
    if (!tensor || tensor.sizes() != sizes) {
      fail("a hook must unpack a saved tensor to a plain one on the CPU, of its former shape {}", sizes);
    }
    kept = keep(cast(detached(tensor), dtype));
    packed.reset();
    return kept.get();
  }

  Saved kept;
  nb::object packed;
  Dims sizes;
  DType dtype;
};

SavedTensorHooks::SavedTensorHooks() = default;

SavedTensorHooks::~SavedTensorHooks() = default;

Ref<Stash> SavedTensorHooks::stash(const Tensor& tensor) {
  if (!are_on_) {
    const auto question = [](const Value& /*owner*/, Symbol /*name*/) {
      return std::optional<Value>(in_python([] { return modes_function("has_saved_tensors_hooks")().is(Py_True); }));
    };
    are_on_ = Torch::get() && ask_watched({}, {}, question)->as_bool();
    if (*are_on_) Watcher::spoil_current();
  }
  if (!*are_on_) return nullptr;
  return waiting_.emplace_back(make_ref<Packed>(tensor));
}

void SavedTensorHooks::pack(TensorBorder& tensors) {
  are_on_.reset();
  if (waiting_.empty()) return;
  std::vector<Ref<Packed>> stashes = std::exchange(waiting_, {});
  std::erase_if(stashes, [](const Ref<Packed>& stash) { return stash->use_count() == 1; });
  // The program may still write to a tensor that it holds, so the hooks get a copy of any such tensor.
  for (const Ref<Packed>& stash : stashes) {
    const Ref<Storage> storage = stash->kept.get().impl()->storage;
    const bool is_ours = !storage->is_weight && (!storage->buffer || storage->buffer->is_ours());
    if (is_ours && storage->use_count() > 2) preserve_saved(*storage);
  }
  Recorder::current().flush();
  const TorchGradScope recording({.is_enabled = true});
  for (const Ref<Packed>& stash : stashes) {
    stash->packed = autograd_function("Packed")(tensors.alias_of(stash->kept.get()));
    stash->kept = {};
  }
}

}  // namespace rl
