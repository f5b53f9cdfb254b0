#pragma once

#include <string>
#include <string_view>

#include "runtime/object.h"

namespace rl {

// A tensor that only PyTorch can hold: it has no data, being on the meta device, or a dtype that we lack.
struct HostTensor {
  std::string dtype;
  Tensor storage = {};  // as ints as wide as its elements; absent on the meta device
  Dims sizes = {};
  IndexMap map = {};
  bool requires_grad = false;
};

// What a pickle refers to and does not hold.
class PickleContext {
 public:
  virtual ~PickleContext() = default;

  // Memory for the unpickler to keep, in the host's byte order. Asked once for each key.
  virtual Ref<Buffer> storage(const std::string& key, DType dtype) = 0;
  // Where a storage goes that was on the device `saved`. It `is_number` if it may stand for one of Python's.
  virtual Device device_for(const std::string& /*saved*/, bool /*is_number*/) { return Device::Cpu; }
  // A class or an enum of the archive, by its qualified name.
  virtual Value type(const std::string& name) = 0;
  // Gives a bare instance the state that was saved for it.
  virtual void restore(const Value& instance, const Value& state) = 0;
  // By default a foreign tensor that no operator takes, since a model may hold one and never use it.
  virtual Value host_tensor(const HostTensor& tensor);
  // Raises, or gives a Refusal to stand for something valid that we cannot hold.
  virtual Value unsupported(const std::string& reason) { throw_error(kUnsupported, reason); }
};

// Reads the part of protocol 2 that torch.jit.save writes. Nothing is imported, and the result has no cycles. Its
// depth is bounded, and so is its size as a tree.
Value unpickle(std::string_view bytes, PickleContext& context);

}  // namespace rl
