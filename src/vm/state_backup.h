#pragma once

#include <functional>

#include "runtime/object.h"

namespace rl {

// What a frozen or loaded module can change apart from its own attributes: the objects, containers and variables that
// those or its code lead to, and the tensors in them. The tracer undoes a trial call with one. Use it inside run_call.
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
