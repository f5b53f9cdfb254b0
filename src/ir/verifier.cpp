#include "base/error.h"
#include "ir/function.h"

namespace rl {
namespace {

class Verifier {
 public:
  Verifier(const Function& function, std::string_view after)
      : function_(function), after_(after), defined_(function.types.size()), visible_(function.types.size()) {}

  void run() {
    require(function_.body.parameters.size() == function_.parameters.size() + function_.capture_count,
            "the body takes the parameters");
    visit(function_.body, std::nullopt, nullptr);
  }

 private:
  void require(bool holds, const char* rule) const {
    if (!holds) {
      fail_as(kUnsupported, "internal error in Rushlight: after {}, {} breaks the rule that {}", after_, function_.name,
              rule);
    }
  }

  bool exists(Var var) const { return var >= 0 && static_cast<size_t>(var) < defined_.size(); }

  void define(const Vars& vars, Vars& scope) {
    for (const Var var : vars) {
      require(exists(var) && !defined_[var], "a value is defined once");
      defined_[var] = visible_[var] = true;
      scope.push_back(var);
    }
  }

  static size_t yield_count(const Instruction& owner) { return owner.outputs.size() + (owner.op == Op::While); }

  bool has_right_form(const Instruction& instruction, std::optional<size_t> yields, const Instruction* loop) const {
    const size_t inputs = instruction.inputs.size();
    const size_t outputs = instruction.outputs.size();
    const std::vector<Block>& blocks = instruction.blocks;
    if (is_terminator(instruction.op) && outputs > 0) return false;
    if (instruction.op < Op::If || is_terminator(instruction.op) ? !blocks.empty()
                                                                 : blocks.size() != (is_loop(instruction.op) ? 1 : 2)) {
      return false;
    }
    switch (instruction.op) {
      case Op::Constant:
      case Op::GetGlobal: return inputs == 0 && outputs == 1;
      case Op::Operator: return outputs == 1 && instruction.target && instruction.keywords.size() <= inputs;
      case Op::GetAttr: return inputs == 1 && outputs == 1 && instruction.target;
      case Op::SetAttr: return inputs == 2 && outputs == 0;
      case Op::CallFunction: return outputs == 1 && instruction.keywords.size() < inputs;
      case Op::CallMethod: return outputs == 1 && instruction.keywords.size() < inputs && instruction.target;
      case Op::Closure: return outputs == 1 && instruction.function && inputs >= instruction.function->capture_count;
      case Op::If: return inputs == 1 && blocks[0].parameters.empty() && blocks[1].parameters.empty();
      case Op::For:
      case Op::While:
        return inputs == outputs + 1 && blocks[0].parameters.size() == outputs + (instruction.op == Op::For);
      case Op::Try:
      case Op::Finally: return inputs == 0 && blocks[0].parameters.empty() && blocks[1].parameters.size() == 1;
      case Op::Yield: return yields == inputs;
      case Op::Continue: return loop && inputs == yield_count(*loop);
      case Op::Break: return loop && inputs == loop->outputs.size();
      case Op::Unreachable: return inputs == 0;
      default: return inputs == 1;
    }
  }

  void visit(const Block& block, std::optional<size_t> yields, const Instruction* loop) {
    Vars scope;
    define(block.parameters, scope);
    require(!block.instructions.empty(), "a block is not empty");
    for (const Instruction& instruction : block.instructions) {
      require(is_terminator(instruction.op) == (&instruction == &block.instructions.back()),
              "a block has one terminator, at its end");
      require(static_cast<bool>(instruction.site), "an instruction has a site");
      require(has_right_form(instruction, yields, loop),
              "an instruction has the inputs, outputs and blocks of its kind");
      for (const Var input : instruction.inputs) {
        require(exists(input) && visible_[input], "a value is defined before it is used");
      }
      for (const Block& inner : instruction.blocks) {
        const bool is_cleanup = instruction.op == Op::Finally && &inner == &instruction.blocks[1];
        visit(inner, is_cleanup ? 0 : yield_count(instruction), is_loop(instruction.op) ? &instruction : loop);
      }
      define(instruction.outputs, scope);
    }
    for (const Var var : scope) visible_[var] = false;
  }

  const Function& function_;
  std::string_view after_;
  std::vector<uint8_t> defined_;
  std::vector<uint8_t> visible_;
};

}  // namespace

void verify(const Function& function, std::string_view after) { Verifier(function, after).run(); }

}  // namespace rl
