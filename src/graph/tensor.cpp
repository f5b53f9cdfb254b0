#include "graph/tensor.h"

#include "base/error.h"
#include "base/os/spill.h"
#include "graph/constant_life.h"
#include "graph/devices.h"
#include "graph/recorder.h"
#include "graph/views.h"

namespace rl {
namespace {

bool lies_within(const Dims& sizes, const IndexMap& map, int64_t count) {
  int64_t low = map.offset;
  int64_t high = map.offset;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    int64_t span = 0;
    if (__builtin_mul_overflow(sizes[axis] - 1, map.strides[axis], &span)) return false;
    int64_t& end = span < 0 ? low : high;
    if (__builtin_add_overflow(end, span, &end)) return false;
  }
  return low >= 0 && high < count;
}

}  // namespace

void Storage::mark_constant(bool allows_winograd) {
  static std::atomic<int64_t> last_id{0};
  std::atomic_store(&constant_life, make_constant_life());
  constant_id = ++last_id | (allows_winograd ? 0 : kForbidsWinograd);
  is_weight = true;
}

void Storage::unmark_constant() {
  if (constant_id.load(std::memory_order_relaxed) != 0 && constant_id.exchange(0) != 0) {
    std::atomic_store(&constant_life, std::shared_ptr<const void>());
    wait_for_spills();
  }
}

Tensor::Tensor(Ref<Storage> storage, Dims sizes, IndexMap map) {
  if (sizes.size() != map.strides.size()) fail("sizes {} and strides {} differ in length", sizes, map.strides);
  if (check_shape(sizes) > 0 && !lies_within(sizes, map, storage->count)) {
    fail("sizes {}, strides {} and offset {} are out of bounds for a storage of {} elements", sizes, map.strides,
         map.offset, storage->count);
  }
  impl_ = make_ref<TensorImpl>(std::move(storage), std::move(sizes), std::move(map));
}

Ref<Storage> Tensor::storage_over(Ref<Buffer> buffer, DType dtype) {
  auto storage = make_ref<Storage>(dtype, buffer->size() / size_of(dtype), buffer->device());
  storage->buffer = std::move(buffer);
  return storage;
}

Tensor Tensor::allocate(DType dtype, const Dims& sizes) {
  Ref<Buffer> buffer = Buffer::allocate(check_shape(sizes) * size_of(dtype));
  return {storage_over(std::move(buffer), dtype), sizes, {contiguous_strides(sizes)}};
}

int64_t Tensor::size(int64_t axis) const {
  if (rank() == 0) fail_as(kIndexError, "dimension {} was asked of a tensor that has no dimensions", axis);
  return sizes()[wrap_axis(axis, rank())];
}

std::byte* Tensor::data() const {
  Recorder::current().settle(storage());
  return storage().buffer->data() + (numel() == 0 ? 0 : offset() * size_of(dtype()));
}

Scalar Tensor::item() const {
  if (numel() != 1) fail("a tensor with {} elements cannot be converted to a scalar", numel());
  if (const std::optional<Scalar> known = Recorder::current().known_fill(storage())) return *known;
  Recorder::current().settle(storage());
  return read_element(*storage().buffer, offset(), dtype());
}

std::vector<Scalar> Tensor::elements() const {
  if (is_gpu(device())) return to_device(detached(*this), Device::Cpu).elements();
  const std::byte* first = data();
  std::vector<Scalar> values;
  values.reserve(numel());
  for_each_position(sizes(), {strides()},
                    [&](int64_t at) { values.push_back(Scalar::load(first + at * size_of(dtype()), dtype())); });
  return values;
}

}  // namespace rl
