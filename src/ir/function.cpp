#include "ir/function.h"

#include "runtime/references.h"

namespace rl {

void list_references(const Function& function, References& references) {
  for_each_instruction(function.body, [&](const Instruction& instruction) {
    references.add(instruction.constant);
    references.add(instruction.function);
  });
}

Function with_unused_receiver(Function function) {
  function.body.parameters.insert(function.body.parameters.begin(), function.add_var());
  function.parameters.insert(function.parameters.begin(), {Symbol("self"), Parameter::Kind::PositionalOnly});
  function.is_method = true;
  return function;
}

}  // namespace rl
