#include "storage_offsets.h"

#include "runtime/complex.h"
#include "runtime/watcher.h"
#include "tensor_memory.h"

namespace rl {

std::optional<int64_t> offset_in_owner(const Tensor& x) {
  const Storage& storage = x.storage();
  const auto* buffer = dynamic_cast<const ForeignBuffer*>(storage.buffer.get());
  // A tensor that cannot be written may be a copy, and an empty one has no address.
  if (!buffer || storage.read_only || storage.count == 0 || is_complex(x)) return std::nullopt;
  Watcher::spoil_current();
  if (!is_torch_tensor(buffer->owner)) return x.offset();
  const auto start =
      in_python([&] { return nb::cast<intptr_t>(buffer->owner.attr("untyped_storage")().attr("data_ptr")()); });
  return x.offset() + (reinterpret_cast<intptr_t>(buffer->data()) - start) / size_of(x.dtype());
}

}  // namespace rl
