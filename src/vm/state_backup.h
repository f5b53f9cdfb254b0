#pragma once

#include <functional>

#include "runtime/object.h"

namespace rl {

// A snapshot of the mutable state that a frozen or loaded module can reach, other than its own attributes: objects,
// containers, cells, and the tensors in them. The tracer uses it to undo a trial call. Use it inside run_call.
class StateBackup final : public Object {
 public:
  explicit StateBackup(const Value& module);

  std::string type_name() const override { return "state backup"; }
  void restore() const;

 private:
  void keep(const Value& holder);
  void keep_tensor(const Value& value);

  std::vector<std::function<void()>> restorers_;
};

}  // namespace rl
