#pragma once

#include <atomic>
#include <memory>

#include "base/buffer.h"
#include "graph/graph.h"

namespace rl {

class Recorder;
struct AutogradNode;
struct Quantizer;
struct SavedStorage;
class Tensor;

// Whether this thread is. See grad_mode.h.
bool in_inference_mode();

// The elements that a tensor and its views share: memory, or until the next flush, a node of the pending graph.
struct Storage : RefCounted {
  Storage(DType dtype, int64_t count, Device device) : dtype(dtype), device(device), count(count) {}

  // Promises that the data will not change, so that plans may fold and pack it once. Writing to the storage ends
  // the promise, and so must whoever hands its memory out.
  void mark_constant(bool allows_winograd = true);
  void unmark_constant();
  // Whether anything but the running program may know of it. When it was computed makes no difference.
  bool is_exposed() const { return is_weight || !is_private.load(std::memory_order_relaxed); }

  DType dtype;
  Device device;
  int64_t count;
  Ref<Buffer> buffer;
  bool read_only = false;
  bool is_weight = false;               // it is a constant, or has been one
  std::atomic<bool> is_private{false};  // compiled code has computed it, and the host has not been given it
  bool is_inference = in_inference_mode();
  SavedStorage* saved_storage = nullptr;
  std::atomic<uint64_t> writes{0};  // how often it has been written
  std::atomic<Recorder*> pending_in{nullptr};
  NodeId node = kNoNode;                // while pending
  size_t place = 0;                     // while pending: how many storages were pending before it
  std::atomic<int64_t> constant_id{0};  // never reused; 0 if not constant
  std::shared_ptr<const void> constant_life;
};

// A weight that has been handed to the host, which may give it other data at any time.
struct SharedWeight : RefCounted {
  // The weight as the host has it now.
  virtual Tensor current() const = 0;
};

// The value that a storage had when a backward pass came to need it.
struct SavedStorage : RefCounted {
  explicit SavedStorage(Ref<Storage> storage) : storage(std::move(storage)) {}
  ~SavedStorage() override;

  Ref<Storage> storage;  // the same one until that changes, and then a copy
};

// A tensor's reference to a part of its history. These are counted apart from the references within the history, which
// tells the values that a program can still read from those that only a backward pass will visit.
template <class T>
class Held : public Ref<T> {
 public:
  Held() = default;
  Held(const Held&) = delete;
  ~Held() { *this = Ref<T>(); }

  Held& operator=(const Held& other) { return *this = Ref<T>(other.get()); }  // NOLINT(*-unhandled-self-assignment)
  Held& operator=(Ref<T> other) {
    if (other) ++other->holders;
    if (*this) --this->get()->holders;
    Ref<T>::operator=(std::move(other));
    return *this;
  }
};

// What a tensor and its views know of where their elements came from. See tape.h.
struct History : RefCounted {
  History();
  ~History() override;

  Held<AutogradNode> latest;
  Ref<AutogradNode> leaf;
};

// Tells the readers of a view from those of its source, since they share a history. See tape.h.
struct ViewMark : RefCounted {
  ViewMark(Ref<ViewMark> parent, Dims sizes, IndexMap map);
  ~ViewMark() override;

  Ref<ViewMark> parent;                      // if the source is a view too
  std::vector<Ref<AutogradNode>> stand_ins;  // one for each version at which its own gradient has been asked for
  Dims sizes;
  IndexMap map;
  std::atomic<int> holders{0};
};

// What a tensor stands for as a value. No primitive looks at this, and no view inherits it. See runtime/complex.h.
enum class Domain : uint8_t { Real, Complex, Conjugate };

struct TensorImpl : RefCounted {
  TensorImpl(Ref<Storage> storage, Dims sizes, IndexMap map)
      : storage(std::move(storage)), sizes(std::move(sizes)), map(std::move(map)) {}

  Ref<Storage> storage;
  Dims sizes;
  IndexMap map;
  bool is_number = false;      // stands for a Python number, and so yields in type promotion
  bool requires_grad = false;  // as a leaf
  bool is_cut_off = false;     // a view that does not share its source's history
  bool is_from_host = false;   // the host has this very tensor
  bool is_parameter = false;   // a frozen or loaded weight that isinstance takes for an nn.Parameter
  Domain domain = Domain::Real;
  std::shared_ptr<const Quantizer> quantizer;  // a mark like the domain: see runtime/quantized.h
  Ref<History> history;
  Held<ViewMark> view_mark;
  Ref<SharedWeight> shared_weight;  // if set, a Value reads that in place of this
};

// A lazy tensor. Sizes and strides are those that PyTorch would report. Copies of the handle are the same tensor.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(Ref<TensorImpl> impl) : impl_(std::move(impl)) {}
  // Raises unless every element lies inside the storage.
  Tensor(Ref<Storage> storage, Dims sizes, IndexMap map);

  // Contiguous memory of the CPU, for the caller to fill through data().
  static Tensor allocate(DType dtype, const Dims& sizes);
  static Ref<Storage> storage_over(Ref<Buffer> buffer, DType dtype);

  // False for an optional tensor that is absent.
  explicit operator bool() const { return static_cast<bool>(impl_); }
  TensorImpl* impl() const { return impl_.get(); }
  Storage& storage() const { return *impl_->storage; }

  DType dtype() const { return impl_->storage->dtype; }
  Device device() const { return impl_->storage->device; }
  const Dims& sizes() const { return impl_->sizes; }
  const Dims& strides() const { return impl_->map.strides; }
  int64_t offset() const { return impl_->map.offset; }
  int64_t rank() const { return static_cast<int64_t>(sizes().size()); }
  int64_t numel() const { return product(sizes()); }
  // Takes negative axes, and raises for one out of range.
  int64_t size(int64_t axis) const;
  bool is_contiguous() const { return numel() == 0 || is_row_major(sizes(), strides()); }
  bool is_number() const { return impl_->is_number; }
  bool requires_grad() const { return impl_->requires_grad || (impl_->history && impl_->history->latest); }

  // The first element, on its device. Flushes the pending graph if the data depends on it.
  std::byte* data() const;
  // The only element.
  Scalar item() const;
  // All elements, in row-major order.
  std::vector<Scalar> elements() const;

 private:
  Ref<TensorImpl> impl_;
};

}  // namespace rl
