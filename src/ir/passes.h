#pragma once

#include "ir/function.h"

// Passes fold and merge only immutable values, and never remove an instruction that can raise. Each returns whether it
// changed anything. They trust the parameters' annotations, so the arguments must be checked before optimized code
// runs.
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

// The result type and effects of an instruction that has no blocks, as far as its input types determine them.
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
