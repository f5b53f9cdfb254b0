#pragma once

#include "vm/script_function.h"

namespace rl {

// The __call__ of a module that has hooks. Only calls from outside use it, since a parent's source spells out the hooks
// of its submodules. As in PyTorch, hooks see the positional arguments alone.
class HookedForward : public ScriptFunction {
 public:
  HookedForward(std::span<const Ref<Callable>> before, Ref<Callable> forward, std::span<const Ref<Callable>> after);

  const Ref<Callable> forward;
};

}  // namespace rl
