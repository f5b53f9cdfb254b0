#include <cstring>

#include "api/access.h"
#include "autograd/tape.h"
#include "graph/primitives.h"
#include "runtime/complex.h"
#include "runtime/placement.h"

namespace rushlight {
namespace {

using detail::Access;
using detail::guarded;

class BorrowedBuffer final : public rl::Buffer {
 public:
  BorrowedBuffer(void* data, int64_t size, rl::Device device, std::shared_ptr<void> owner)
      : Buffer(data, size, device), owner_(std::move(owner)) {}

 private:
  std::shared_ptr<void> owner_;
};

rl::DType own_dtype(DType dtype) {
  return guarded([&] { return rl::dtype_from_code(static_cast<int64_t>(dtype)); });
}

rl::Tensor own_tensor(const Tensor& tensor) {
  return guarded([&] { return Access::unwrap(tensor).as_any_tensor(); });
}

// `sizes` and `strides` count elements of `dtype`.
rl::Tensor tensor_over(const rl::Ref<rl::Buffer>& buffer, rl::DType dtype, rl::Dims sizes, rl::Dims strides) {
  if (is_complex(dtype)) {
    for (int64_t& stride : strides) stride *= 2;
    sizes.push_back(2);
    strides.push_back(1);
  }
  rl::Tensor tensor(rl::Tensor::storage_over(buffer, part_type(dtype)), sizes, {strides});
  if (is_complex(dtype)) tensor.impl()->domain = rl::Domain::Complex;
  return tensor;
}

rl::Dims dims_of(const Shape& shape) { return {shape.data(), shape.data() + shape.size()}; }

// How many elements lie from the first to the last.
int64_t extent_of(const rl::Dims& sizes, const rl::Dims& strides) {
  if (sizes.size() != strides.size()) rl::fail("sizes {} and strides {} differ in length", sizes, strides);
  int64_t extent = 1;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const int64_t steps = std::max<int64_t>(sizes[axis] - 1, 0);
    if (strides[axis] < 0 || strides[axis] > rl::kMaxElements / std::max<int64_t>(steps, 1)) {
      rl::fail_as(rl::kValueError, "strides {} are negative or too large", strides);
    }
    extent += steps * strides[axis];
  }
  return sizes.contains(0) ? 0 : extent;
}

}  // namespace

size_t size_of(DType dtype) { return rl::size_of(own_dtype(dtype)); }

std::string to_string(DType dtype) { return std::string(rl::to_text(own_dtype(dtype))); }

Tensor Tensor::zeros(DType dtype, const Shape& shape, Device device) {
  if (device.is_cuda()) return zeros(dtype, shape).to(device);
  return guarded([&] {
    const rl::Dims sizes = dims_of(shape);
    const rl::Ref<rl::Buffer> buffer = rl::Buffer::allocate(rl::check_shape(sizes) * rl::size_of(own_dtype(dtype)));
    std::memset(buffer->data(), 0, buffer->size());
    return Access::wrap<Tensor>(tensor_over(buffer, own_dtype(dtype), sizes, rl::contiguous_strides(sizes)));
  });
}

Tensor Tensor::from_memory(void* data, DType dtype, const Shape& shape, const Shape& strides,
                           std::shared_ptr<void> owner) {
  return from_memory(Device(), data, dtype, shape, strides, std::move(owner));
}

Tensor Tensor::from_memory(Device device, void* data, DType dtype, const Shape& shape, const Shape& strides,
                           std::shared_ptr<void> owner) {
  return guarded([&] {
    const rl::Dims sizes = dims_of(shape);
    rl::check_shape(sizes);
    const rl::Dims steps = strides.empty() ? rl::contiguous_strides(sizes) : dims_of(strides);
    const auto bytes = static_cast<int64_t>(extent_of(sizes, steps) * size_of(dtype));
    if (bytes > 0 && (!data || reinterpret_cast<uintptr_t>(data) % rl::size_of(part_type(own_dtype(dtype))) != 0)) {
      rl::fail_as(rl::kValueError, "the memory of a {} tensor is null or not aligned", own_dtype(dtype));
    }
    auto buffer = rl::make_ref<BorrowedBuffer>(data, bytes, detail::own_device(device), std::move(owner));
    return Access::wrap<Tensor>(tensor_over(buffer, own_dtype(dtype), sizes, steps));
  });
}

Device Tensor::device() const {
  const rl::Device device = own_tensor(*this).device();
  return is_gpu(device) ? Device::cuda(index_of(device)) : Device::cpu();
}

DType Tensor::dtype() const { return static_cast<DType>(dtype_of(own_tensor(*this))); }

Shape Tensor::shape() const {
  const rl::Tensor tensor = outline_of(own_tensor(*this));
  return {tensor.sizes().begin(), tensor.sizes().end()};
}

Shape Tensor::strides() const {
  const rl::Tensor tensor = outline_of(own_tensor(*this));
  return {tensor.strides().begin(), tensor.strides().end()};
}

int64_t Tensor::numel() const { return outline_of(own_tensor(*this)).numel(); }

bool Tensor::is_contiguous() const { return own_tensor(*this).is_contiguous(); }

Tensor Tensor::contiguous() const {
  if (is_contiguous()) return *this;
  return Access::wrap<Tensor>(detail::run_on_engine([&] {
    const rl::Tensor tensor = own_tensor(*this);
    const rl::GradModeScope mode(tensor.requires_grad());
    return from_pairs(rl::contiguous_copy(tensor), domain_of(tensor));
  }));
}

Tensor Tensor::to(Device device) const {
  if (device == this->device()) return *this;
  return Access::wrap<Tensor>(detail::run_on_engine([&] {
    const rl::GradModeScope mode(requires_grad());
    return rl::placed_on(detail::own_device(device), Access::unwrap(*this));
  }));
}

void* Tensor::data() const {
  const rl::Tensor tensor = own_tensor(*this);
  tensor.storage().unmark_constant();
  return guarded([&] { return tensor.data(); });
}

}  // namespace rushlight
