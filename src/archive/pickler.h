#pragma once

#include <set>
#include <string>
#include <unordered_map>

#include "runtime/type.h"

namespace rl {

// The storages of the tensors in some pickles. Tensors that share memory get one.
class StorageTable {
 public:
  struct Place {
    size_t key;
    int64_t offset;
    int64_t count;  // of the whole storage
    Device device;
  };

  // Gives the tensor to write in its place, which differs if no archive could describe its strides.
  const Tensor& add(const Tensor& tensor);
  // The same for each pickle, so that its tensors are written once.
  const Value& state_of_packed(const Value& packed);
  // To be called once all have been added.
  void lay_out();
  Place place_of(const Tensor& tensor) const;

  std::vector<std::string_view> records;  // by key

 private:
  std::vector<Tensor> tensors_;
  std::vector<Ref<Buffer>> downloads_;  // the records of storages on a GPU
  std::unordered_map<const TensorImpl*, std::pair<Tensor, Tensor>> stand_ins_;
  std::unordered_map<const TensorImpl*, Place> places_;
  std::unordered_map<const RefCounted*, std::pair<Value, Value>> states_;  // the key is held, to keep its address
};

// A pickle as torch.jit.save writes one. Containers are tagged with their declared types, and objects give their state
// through __getstate__ if they have that and __setstate__. To be used inside run_call.
class Pickler {
 public:
  // Adds the value's tensors to the table.
  Pickler(const Value& value, StorageTable& storages);
  // To be called once the table has been laid out.
  std::string finish() const;
  std::set<size_t> keys() const;

 private:
  class Writer;

  StorageTable& storages_;
  std::string bytes_;
  size_t memo_size_ = 0;
  std::vector<std::pair<size_t, Tensor>> gaps_;  // where in the bytes a tensor's storage and offset go
};

}  // namespace rl
