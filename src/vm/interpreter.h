#pragma once

#include <memory>

#include "ir/function.h"

namespace rl {

class Code;
class References;

void list_references(const Code& code, References& references);

// A function prepared for the interpreter. Each value is released at its last use, because a tensor that is still
// referenced at a flush must be stored to memory, and so cannot be fused away.
class Code {
 public:
  explicit Code(std::shared_ptr<const Function> function);
  ~Code();

  const Function& function() const { return *function_; }
  // Takes a value for each parameter, then the cells that the function captures.
  Value run(std::vector<Value> parameters) const;

 private:
  struct Step;
  using Steps = std::vector<Step>;
  class Frame;
  friend void list_references(const Code& code, References& references);

  static Steps prepare(const Block& block, const std::vector<int>& uses, std::vector<bool>& used_later);

  std::shared_ptr<const Function> function_;
  Steps steps_;
  std::vector<int> variables_;  // for each Var, the source variable that it is assigned to, or -1 (ir/lifetimes.h)
};

}  // namespace rl
