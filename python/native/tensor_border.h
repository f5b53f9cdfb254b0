#pragma once

#include <unordered_map>
#include <vector>

#include "gradient_border.h"
#include "graph/siblings.h"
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
  // Tells PyTorch's autograd about the writes since the last time.
  void report_writes();
  // Follows the tensors that Python has resized or given other data.
  void refresh();
  // Holds on to the memory of the tensors, in case their owners are given other data. At the end of the call, that
  // is only those that are still in use, and they can no longer be resized.
  void pin(bool at_end);

  bool gives_torch() const { return Torch::get() && (saw_torch_ || !saw_numpy_); }
  void note_argument(bool is_torch) { (is_torch ? saw_torch_ : saw_numpy_) = true; }
  // The object that a tensor came in as, if it did.
  nb::handle origin_of(const Tensor& tensor) const;
  // The tensor that came in and is this leaf, if there is one.
  Tensor tensor_of(const Derivation& leaf) const;
  // Null unless a history has gone out since Python last ran.
  Joint* joint() const { return hub_.is_valid() ? &nb::cast<Joint&>(joint_) : nullptr; }
  // In a backward pass, the histories that go out may lead on into those of the forward one.
  void inherit(const std::vector<GradientSource>& sources, nb::handle saved);

 private:
  struct Import {
    nb::object object;
    Tensor tensor;
    bool is_torch;
    uint64_t reported_writes = 0;
    uint64_t heard_writes = 0;  // by on_write, since the last report
    bool reported_requires_grad = tensor.impl()->requires_grad;
  };

  void on_write(const Tensor& target) override;
  static bool are_siblings(const Import& a, const Import& b);
  nb::object convert(const Tensor& tensor);
  void make_hub();
  nb::handle twin_for(const Tensor& leaf);
  // The same tensor, with the history of ours in PyTorch's autograd.
  nb::object attach(nb::handle object, const Tensor& tensor);
  nb::object torch_tensor(const Tensor& tensor);

  std::vector<Import> imports_;
  std::unordered_map<const void*, size_t> places_;  // by Python object, and by storage
  std::unordered_map<const TensorImpl*, std::pair<Tensor, nb::object>> exports_;
  std::unordered_map<const Buffer*, nb::object> wholes_;
  std::vector<GradientSource> inherited_;
  nb::object inherited_saved_;
  nb::object joint_;
  nb::object hub_;                 // until Python runs again
  std::vector<Import> rewritten_;  // those with a write in their history that PyTorch does not know of yet
  bool saw_torch_ = false;
  bool saw_numpy_ = false;
};

}  // namespace rl
