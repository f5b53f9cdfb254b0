#pragma once

#include <unordered_map>
#include <vector>

#include "autograd/siblings.h"
#include "call_memory.h"
#include "graph/footprint.h"
#include "history_border.h"
#include "python.h"
#include "tensor_memory.h"

namespace rl {

// Converts torch tensors and NumPy arrays to our tensors and back, without copying, for the length of one call. It
// keeps PyTorch's autograd consistent across the conversion. In
//
//   def f(x, y):
//       x.add_(y)
//       return x[0]
//
// the caller's `x` gets a new version, and a new grad_fn if `y` requires grad, and the result is a torch view of `x`.
class TensorBorder final : WriteListener {
 public:
  TensorBorder() = default;
  TensorBorder(const TensorBorder&) = delete;
  TensorBorder& operator=(const TensorBorder&) = delete;

  // Absent if the object is neither kind, or is a torch tensor that we cannot read.
  Tensor bring_in(nb::handle object);
  // The tensor must have been computed. The result is a torch tensor if any argument was one, or if no argument was an
  // array and torch is imported. Otherwise it is a NumPy array.
  nb::object send_out(const Tensor& tensor);
  // A torch tensor with the same data and no history. A constant stays marked as constant.
  nb::object alias_of(const Tensor& tensor);
  // Tells PyTorch's autograd about the writes since the last report. Tensors that are sent out after this get their
  // grad_fn only at the next connect(), before_python() or refresh(), since the regions depend on all that is sent out
  // together.
  void report_writes();
  void connect(bool is_last);
  void before_python();
  // Call after Python has run. Picks up the tensors that it has written to, resized or given other data.
  void refresh();
  // Keeps the imported tensors' memory alive, in case Python gives them other data. With `at_end`, this covers only
  // those that are still in use, and also makes them non-resizable.
  void pin(bool at_end);

  bool gives_torch() const { return Torch::get() && (saw_torch_ || !saw_numpy_); }
  void note_argument(bool is_torch) { (is_torch ? saw_torch_ : saw_numpy_) = true; }
  // The torch tensor from which a storage was imported, or null.
  nb::handle owner_of(const Storage& storage) const;
  // The Python object from which this exact tensor was imported, or null.
  nb::handle origin_of(const Tensor& tensor) const;
  bool has_sent(const Tensor& tensor) const { return gives_torch() && exports_.contains(tensor.impl()); }
  // The imported tensor that this leaf belongs to, if any.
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
    uint64_t heard_writes = 0;  // the writes that on_write has seen since the last report
    bool reported_requires_grad = tensor.impl()->requires_grad;
    std::optional<int64_t> version = {};  // PyTorch's version counter, saved while Python runs
  };

  struct Sent {
    Tensor tensor;
    nb::object object;
    // The object is a torch tensor over our own memory, so either side may write to it.
    bool is_shared = false;
    uint64_t reported_writes = tensor.storage().writes;
    uint64_t reported_order = 0;          // of its last autograd node
    std::optional<int64_t> version = {};  // PyTorch's version counter, saved while Python runs
    Tensor shown = {};                    // the object's memory and layout when Python last got to run
  };

  void on_write(const Tensor& target) override;
  bool may_have_aliases(const Storage& storage);
  void forget_footprint() {
    footprint_.clear();
    traced_imports_ = 0;
  }
  static bool are_siblings(const Import& a, const Import& b);
  nb::object convert(const Tensor& tensor);
  void assign_host_leaves();
  void report_writes_to_sent();
  void overwrite(nb::handle object, const Tensor& tensor);
  void follow_pythons_reshapes();
  void follow_pythons_writes();
  nb::object attach(nb::object data, const Tensor& tensor);
  bool leaves_as_alias(const Tensor& tensor) const;
  nb::object tracked_view(nb::handle root, const Tensor& tensor);
  nb::object view_of_base(const Tensor& tensor);
  nb::object torch_tensor(const Tensor& tensor);

  CallMemory memory_;
  std::pmr::vector<Import> imports_{&memory_};
  std::pmr::unordered_map<const void*, size_t> places_{&memory_};  // indices into imports_, by object and by storage
  std::pmr::unordered_map<const TensorImpl*, Sent> exports_{&memory_};
  std::unordered_map<const Buffer*, nb::object> wholes_;
  std::unordered_map<uint64_t, std::pair<nb::object, Domain>> bases_;  // by the order of their autograd node
  std::unordered_map<const ViewMark*, std::pair<Ref<ViewMark>, nb::object>> views_;
  HistoryBorder histories_;
  std::vector<Import> rewritten_;  // imports whose history has a write that PyTorch has not been told of
  Footprint footprint_;            // of the first `traced_imports_`
  size_t traced_imports_ = 0;
  bool gathers_histories_ = false;
  bool saw_torch_ = false;
  bool saw_numpy_ = false;
};

}  // namespace rl
