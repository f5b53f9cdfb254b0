#pragma once

#include <vector>

#include "export/typed_ir.h"

namespace rl {

// One call with every function inlined, so that it calls nothing but operators. The tensors among its arguments are the
// variables `input0`, `input1` and so on. Its other arguments, and all attributes and globals, are constants.
//
// An obstacle may lie in a branch that the reader can rule out, so it becomes a call at the place where it is reached:
//   prim::Refuse(reason)
//   prim::RefuseChange(reason, before, after), which refuses unless the two hold the same tensors and numbers
struct FlatCall {
  typed::Block body;
  std::vector<Value> constants;
};

// To be called inside run_call.
FlatCall flatten_call(const Value& program, const std::vector<Value>& arguments);

}  // namespace rl
