#include <cstring>

#include "api/access.h"
#include "graph/primitives.h"

namespace rushlight {
namespace {

using detail::Access;
using detail::guarded;

class BorrowedBuffer final : public rl::Buffer {
 public:
  BorrowedBuffer(void* data, int64_t size, std::shared_ptr<void> owner)
      : Buffer(data, size), owner_(std::move(owner)) {}

 private:
  std::shared_ptr<void> owner_;
};

rl::DType own_dtype(DType dtype) {
  return guarded([&] { return rl::Value(static_cast<int64_t>(dtype)).as_dtype(); });
}

rl::Tensor own_tensor(const Tensor& tensor) {
  return guarded([&] { return Access::unwrap(tensor).as_tensor(); });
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

Tensor Tensor::zeros(DType dtype, const Shape& shape) {
  return guarded([&] {
    const rl::Tensor tensor = rl::Tensor::allocate(own_dtype(dtype), dims_of(shape));
    std::memset(tensor.data(), 0, tensor.numel() * size_of(dtype));
    return Access::wrap<Tensor>(tensor);
  });
}

Tensor Tensor::from_memory(void* data, DType dtype, const Shape& shape, const Shape& strides,
                           std::shared_ptr<void> owner) {
  return guarded([&] {
    const rl::Dims sizes = dims_of(shape);
    rl::check_shape(sizes);
    const rl::Dims steps = strides.empty() ? rl::contiguous_strides(sizes) : dims_of(strides);
    const auto bytes = static_cast<int64_t>(extent_of(sizes, steps) * size_of(dtype));
    if (bytes > 0 && (!data || reinterpret_cast<uintptr_t>(data) % size_of(dtype) != 0)) {
      rl::fail_as(rl::kValueError, "the memory of a {} tensor is null or not aligned", own_dtype(dtype));
    }
    auto buffer = rl::make_ref<BorrowedBuffer>(data, bytes, std::move(owner));
    return Access::wrap<Tensor>(rl::Tensor(rl::Tensor::storage_over(buffer, own_dtype(dtype)), sizes, {steps}));
  });
}

DType Tensor::dtype() const { return static_cast<DType>(own_tensor(*this).dtype()); }

Shape Tensor::shape() const {
  const rl::Tensor tensor = own_tensor(*this);
  return {tensor.sizes().begin(), tensor.sizes().end()};
}

Shape Tensor::strides() const {
  const rl::Tensor tensor = own_tensor(*this);
  return {tensor.strides().begin(), tensor.strides().end()};
}

int64_t Tensor::numel() const { return own_tensor(*this).numel(); }

bool Tensor::is_contiguous() const { return own_tensor(*this).is_contiguous(); }

Tensor Tensor::contiguous() const {
  if (is_contiguous()) return *this;
  return Access::wrap<Tensor>(detail::run_on_engine([&] { return rl::contiguous_copy(own_tensor(*this)); }));
}

void* Tensor::data() const {
  const rl::Tensor tensor = own_tensor(*this);
  tensor.storage().unmark_constant();
  return guarded([&] { return tensor.data(); });
}

}  // namespace rushlight
