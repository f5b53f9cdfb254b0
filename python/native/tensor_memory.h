#pragma once

#include <optional>

#include "autograd/saving_scope.h"
#include "graph/tensor.h"
#include "python.h"

// Shares memory with torch tensors and NumPy arrays. It knows nothing of histories or of a call: see tensor_border.h.
namespace rl {

// The memory of a tensor or an array of Python's.
struct ForeignBuffer final : SharedBuffer {
  ForeignBuffer(void* data, int64_t size, Device device, nb::object owner)
      : SharedBuffer(data, size, device), owner(std::move(owner)) {}
  // An exported tensor may be released on any thread.
  ~ForeignBuffer() override;

  bool has_changed() const override;
  // Whether the pinned storage still covers the memory, which Python may have resized away.
  bool is_still_pinned() const;

  nb::object owner;
  nb::object pinned;
  std::optional<int64_t> saved_version;  // set while Python could write to memory that a backward pass needs
};

bool is_torch_tensor(nb::handle object);
bool is_numpy_array(nb::handle object);
// PyTorch's version counter for the tensor. An inference tensor has none.
std::optional<int64_t> version_of(nb::handle tensor);

// Absent for a tensor that we cannot read as strided memory of a supported dtype, on a device that we compute on.
Tensor from_torch(const Torch& torch, nb::handle object);
Tensor from_numpy(nb::handle object);

// Whether a torch tensor can lie over its memory. If not, to_torch copies it.
bool can_share(const Tensor& tensor);
nb::object to_torch(const Torch& torch, const Tensor& tensor);
// The same for a result of a call. On a GPU, it is like any tensor from PyTorch's allocator.
nb::object to_torch_result(const Torch& torch, const Tensor& tensor);
nb::object to_numpy(const Tensor& tensor);
// A torch tensor over the same memory. Unlike TensorBorder::send_out, this leaves a constant marked as constant.
nb::object torch_view(const Tensor& tensor);
// Sets PyTorch's conjugate bit if needed. `stored` is a Python tensor over this tensor's memory.
nb::object in_domain_of(const Tensor& tensor, const nb::object& stored);

}  // namespace rl
