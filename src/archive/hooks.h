#pragma once

#include "ir/object.h"

namespace rl {

// The __call__ of a module that has hooks. Only calls from outside use it, since a parent's source spells out the hooks
// of its submodules. As in PyTorch, hooks see the positional arguments alone.
class HookedForward : public Callable {
 public:
  std::string name() const override { return forward->name(); }
  Value call(Arguments arguments) override;

  std::vector<Ref<Callable>> before;
  Ref<Callable> forward;
  std::vector<Ref<Callable>> after;
};

}  // namespace rl
