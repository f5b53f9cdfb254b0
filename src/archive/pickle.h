#pragma once

#include <string>
#include <string_view>

#include "ir/object.h"

namespace rl {

// What a pickle refers to and does not hold.
class PickleContext {
 public:
  virtual ~PickleContext() = default;

  // Memory for the unpickler to keep, in the host's byte order. Asked once for each key.
  virtual Ref<Buffer> storage(const std::string& key, DType dtype) = 0;
  // A class or an enum of the archive, by its qualified name.
  virtual Value type(const std::string& name) = 0;
  // Gives a bare instance the state that was saved for it.
  virtual void restore(const Value& instance, const Value& state) = 0;
  // Raises, or gives a Refusal to stand for something valid that we cannot hold.
  virtual Value unsupported(const std::string& reason) { throw_error(kUnsupported, reason); }
};

// Reads the part of protocol 2 that torch.jit.save writes. Nothing is imported, and the result has no cycles. Its
// depth is bounded, and so is its size as a tree.
Value unpickle(std::string_view bytes, PickleContext& context);

}  // namespace rl
