// Gives a tensor another number of elements, in place.
#include "graph/recorder.h"
#include "graph/views.h"
#include "ops/define.h"
#include "ops/tensor/memory_format.h"
#include "ops/tensor/rearranging.h"
#include "runtime/watcher.h"

namespace rl {
namespace {

// A storage cannot grow, so x gets a new one. Its views would not follow, and so it must have none.
void grow(const Tensor& x, int64_t count) {
  Storage& storage = x.storage();
  if (storage.count > 0) {
    Watcher::spoil_current();
    Recorder::current().flush();
    const FlushObserver* observer = Recorder::current().mode.observer;
    if (storage.use_count() > (observer && observer->holds_idly(storage) ? 2 : 1)) {
      fail_as(kUnsupported, "resize_: a tensor that shares its memory with another cannot grow; clone it first");
    }
  }
  const Tensor room = storage.count == 0
                          ? full({count}, 0, x.dtype())
                          : pad_axis(as_strided(detached(x), {storage.count}, {1}, 0), 0, 0, count - storage.count);
  x.impl()->storage = room.impl()->storage;
  x.impl()->history = nullptr;
}

Tensor resize(const Tensor& x, const Dims& sizes, std::optional<int64_t> code) {
  const int64_t count = check_shape(sizes);
  if (x.requires_grad()) fail("resize_: a tensor that requires grad cannot be resized");
  if (sizes == x.sizes() && !code) return x;
  const MemoryFormat format = code ? memory_format_from_code(code) : MemoryFormat::Contiguous;
  if (format == MemoryFormat::Preserve) fail("resize_: preserve_format names no layout");
  if (x.storage().is_exposed()) {
    fail_as(kUnsupported, "resize_: only PyTorch can resize a tensor that exists already; make a new one");
  }
  const Tensor model = full(sizes, 0, x.dtype());
  const Dims strides = copy_in_order(model, memory_order(model, format)).strides();
  if (x.storage().buffer) Watcher::spoil_current();
  Recorder::current().before_effect();
  if (count > 0 && x.offset() + count > x.storage().count) grow(x, x.offset() + count);
  x.impl()->sizes = sizes;
  x.impl()->map.strides = strides;
  return x;
}

Tensor resize_as(const Tensor& x, const Tensor& model, std::optional<int64_t> code) {
  if (code && memory_format_from_code(code) == MemoryFormat::Preserve) {
    code = static_cast<int64_t>(apparent_format(model));
  }
  return resize(x, model.sizes(), code);
}

constexpr Traits kResizes = kImpure | kRepeatable | kChangesMetadata | kNoGradient;

const Operators operators{
    {"resize_(Tensor self, int[] size, *, int? memory_format=None) -> Tensor", resize, kResizes},
    {"resize_as_(Tensor self, Tensor the_template, *, int? memory_format=None) -> Tensor", resize_as, kResizes},
};

}  // namespace
}  // namespace rl
