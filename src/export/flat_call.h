#pragma once

#include <string>
#include <vector>

#include "base/source.h"
#include "runtime/value.h"

namespace rl {

// One call as TorchScript statements that call nothing but operators. The tensors among its arguments are `input0`,
// `input1` and so on. Its other arguments, and all attributes and globals, are fixed as they are.
// What TorchScript cannot say is an `ops.prim.Refuse(reason)` at the place where it would be reached. An
// `ops.prim.RefuseChange(reason, before, after)` is the same, unless its two values are the same tensors and numbers.
struct FlatCall {
  std::string text;
  std::vector<Ref<const Site>> sites;  // of each line
  std::vector<Value> constants;
};

// To be called inside run_call.
FlatCall flatten_call(const Value& program, const std::vector<Value>& arguments);

}  // namespace rl
