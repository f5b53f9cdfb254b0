#pragma once

#include "ir/function.h"

// Passes fold and merge immutable values only, and what can raise is not dead. Each says whether it changed anything.
// They rely on the annotations of the parameters, so whoever runs the result checks those first.
namespace rl {

// Runs the passes in order, verifies after each, and dumps before and after each if RUSHLIGHT_DUMP is set.
void optimize(Function& function);

void infer_types(Function& function);
bool inline_calls(Function& function);
bool fold_constants(Function& function);
bool merge_common_subexpressions(Function& function);
bool remove_dead_code(Function& function);

struct Effects {
  Type result;
  bool pure = false;   // depends on immutable inputs alone
  bool total = false;  // changes nothing, and cannot raise
};

// What the types of its inputs tell about an instruction with no blocks.
Effects effects_of(const Function& function, const Instruction& instruction);

// Renames the inputs of instructions, for a pass that walks in order.
class Substitution {
 public:
  void replace(Var from, Var to);
  void apply(Instruction& instruction) const;

 private:
  Vars replacements_;
};

}  // namespace rl
