#include "ir/function.h"

#include "runtime/references.h"

namespace rl {

void list_references(const Function& function, References& references) {
  for_each_instruction(function.body, [&](const Instruction& instruction) {
    references.add(instruction.constant);
    references.add(instruction.function);
  });
}

}  // namespace rl
