#pragma once

#include <unordered_map>
#include <vector>

#include "autograd/siblings.h"
#include "call_memory.h"
#include "history_border.h"
#include "python.h"

namespace rl {

bool is_torch_tensor(nb::handle object);
bool is_numpy_array(nb::handle object);
// A torch tensor over the same memory, which stays a constant if it is one.
nb::object torch_view(const Tensor& tensor);

// Torch tensors and NumPy arrays in and out, with no copy, for the length of one call.
class TensorBorder final : WriteListener {
 public:
  TensorBorder() = default;
  TensorBorder(const TensorBorder&) = delete;
  TensorBorder& operator=(const TensorBorder&) = delete;

  // Absent if the object is neither kind, or is a torch tensor that we cannot read.
  Tensor bring_in(nb::handle object);
  // The tensor must have its data. It becomes the kind that came in: torch if any did, or if none did and torch is
  // imported.
  nb::object send_out(const Tensor& tensor);
  // The same memory as a torch tensor with no history. What is constant stays so.
  nb::object alias_of(const Tensor& tensor);
  // Tells PyTorch's autograd about the writes since the last time. What is sent out from here on gets its history only
  // with the next call of `connect`, `before_python` or `refresh`, since the graph depends on all that leaves together.
  void report_writes();
  void connect(bool is_last);
  void before_python();
  // Follows the tensors that Python has written to, resized or given other data.
  void refresh();
  // Holds on to the memory of the tensors, in case their owners are given other data. At the end of the call, that
  // is only those that are still in use, and they can no longer be resized.
  void pin(bool at_end);

  bool gives_torch() const { return Torch::get() && (saw_torch_ || !saw_numpy_); }
  void note_argument(bool is_torch) { (is_torch ? saw_torch_ : saw_numpy_) = true; }
  // The torch tensor that a storage came in with, if it did.
  nb::handle owner_of(const Storage& storage) const;
  // The object that a tensor came in as, if it did.
  nb::handle origin_of(const Tensor& tensor) const;
  bool has_sent(const Tensor& tensor) const { return gives_torch() && exports_.contains(tensor.impl()); }
  // The tensor that came in and is this leaf, if there is one.
  Tensor tensor_of(const AutogradNode& leaf) const;
  // The torch tensor that keeps the gradient of one of our own leaves.
  nb::handle host_leaf_for(const Tensor& leaf);
  HistoryBorder& histories() { return histories_; }

 private:
  struct Import {
    nb::object object;
    Tensor tensor;
    bool is_torch;
    uint64_t reported_writes = 0;
    uint64_t heard_writes = 0;  // by on_write, since the last report
    bool reported_requires_grad = tensor.impl()->requires_grad;
    std::optional<int64_t> version = {};  // PyTorch's count of writes, while Python runs
  };

  struct Sent {
    Tensor tensor;
    nb::object object;
    // For a torch tensor over our own memory, which either side may write to.
    bool is_shared = false;
    uint64_t reported_writes = tensor.storage().writes;
    uint64_t reported_order = 0;          // of its last autograd node
    std::optional<int64_t> version = {};  // PyTorch's count of writes, while Python runs
  };

  void on_write(const Tensor& target) override;
  static bool are_siblings(const Import& a, const Import& b);
  nb::object convert(const Tensor& tensor);
  void assign_host_leaves();
  void report_writes_to_sent();
  void overwrite(nb::handle object, const Tensor& tensor);
  void follow_pythons_writes();
  nb::object attach(nb::object data, const Tensor& tensor);
  bool leaves_as_alias(const Tensor& tensor) const;
  nb::object tracked_view(nb::handle root, const Tensor& tensor);
  nb::object view_of_base(const Tensor& tensor);
  nb::object torch_tensor(const Tensor& tensor);

  CallMemory memory_;
  std::pmr::vector<Import> imports_{&memory_};
  std::pmr::unordered_map<const void*, size_t> places_{&memory_};  // by Python object, and by storage
  std::pmr::unordered_map<const TensorImpl*, Sent> exports_{&memory_};
  std::unordered_map<const Buffer*, nb::object> wholes_;
  std::unordered_map<uint64_t, std::pair<nb::object, Domain>> bases_;  // by the order of their autograd node
  std::unordered_map<const ViewMark*, std::pair<Ref<ViewMark>, nb::object>> views_;
  HistoryBorder histories_;
  std::vector<Import> rewritten_;  // those with a write in their history that PyTorch does not know of yet
  bool gathers_histories_ = false;
  bool saw_torch_ = false;
  bool saw_numpy_ = false;
};

}  // namespace rl
