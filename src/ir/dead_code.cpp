#include "ir/passes.h"

namespace rl {
namespace {

// Mark and sweep. It marks the values that side effects depend on, up to a fixed point, and then removes the rest:
// unused instructions, unused results of branches, and unused loop-carried values.
class DeadCode {
 public:
  explicit DeadCode(Function& function) : function_(function), live_(function.types.size()) {}

  bool run() {
    do {
      marked_more_ = false;
      mark(function_.body, nullptr, nullptr);
    } while (marked_more_);
    sweep(function_.body, nullptr, nullptr);
    return changed_;
  }

 private:
  // The instruction whose outputs receive this one's trailing inputs: the owner of a Yield, the loop of a Break or a
  // Continue, or a loop itself for its initial values. Null for any other.
  static const Instruction* receiver_of(const Instruction& instruction, const Instruction* owner,
                                        const Instruction* loop) {
    if (is_loop(instruction.op)) return &instruction;
    if (instruction.op == Op::Yield) return instruction.inputs.empty() ? nullptr : owner;
    return instruction.op == Op::Break || instruction.op == Op::Continue ? loop : nullptr;
  }

  bool is_wanted(const Instruction& receiver, size_t output) const {
    if (live_[receiver.outputs[output]]) return true;
    return is_loop(receiver.op) && live_[receiver.blocks[0].parameters[output + (receiver.op == Op::For)]];
  }

  bool is_needed(const Instruction& instruction) const {
    if (std::ranges::any_of(instruction.outputs, [&](Var output) { return live_[output]; })) return true;
    if (instruction.op != Op::If) return !effects_of(function_, instruction).total;
    if (!function_.types[instruction.inputs[0]].is_immutable()) return true;
    return std::ranges::any_of(instruction.blocks, [&](const Block& block) {
      return std::ranges::any_of(block.instructions,
                                 [&](const Instruction& inner) { return inner.op != Op::Yield && is_needed(inner); });
    });
  }

  void mark(const Block& block, const Instruction* owner, const Instruction* loop) {
    for (size_t i = block.instructions.size(); i-- > 0;) {
      const Instruction& instruction = block.instructions[i];
      if (!is_needed(instruction)) continue;
      for (const Block& inner : instruction.blocks) {
        mark(inner, &instruction, is_loop(instruction.op) ? &instruction : loop);
      }
      const Instruction* receiver = receiver_of(instruction, owner, loop);
      const size_t first_passed = instruction.inputs.size() - (receiver ? receiver->outputs.size() : 0);
      for (size_t k = 0; k < instruction.inputs.size(); ++k) {
        if (live_[instruction.inputs[k]] || (k >= first_passed && !is_wanted(*receiver, k - first_passed))) continue;
        live_[instruction.inputs[k]] = true;
        marked_more_ = true;
      }
    }
  }

  // The last entries of `vars` correspond to `wanted`. Removes those that are not wanted.
  void trim(Vars& vars, const std::vector<bool>& wanted) {
    const size_t first = vars.size() - wanted.size();
    size_t kept = first;
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (wanted[i]) vars[kept++] = vars[first + i];
    }
    changed_ |= kept < vars.size();
    vars.resize(kept);
  }

  std::vector<bool> wanted_outputs(const Instruction& receiver) const {
    std::vector<bool> wanted;
    for (size_t i = 0; i < receiver.outputs.size(); ++i) wanted.push_back(is_wanted(receiver, i));
    return wanted;
  }

  void sweep(Block& block, const Instruction* owner, const Instruction* loop) {
    changed_ |=
        std::erase_if(block.instructions, [&](const Instruction& instruction) { return !is_needed(instruction); }) > 0;
    for (Instruction& instruction : block.instructions) {
      for (Block& inner : instruction.blocks) sweep(inner, &instruction, is_loop(instruction.op) ? &instruction : loop);
      if (const Instruction* receiver = receiver_of(instruction, owner, loop)) {
        trim(instruction.inputs, wanted_outputs(*receiver));
      }
      if (instruction.blocks.empty()) continue;
      const std::vector<bool> wanted = wanted_outputs(instruction);
      if (is_loop(instruction.op)) trim(instruction.blocks[0].parameters, wanted);
      trim(instruction.outputs, wanted);
    }
  }

  Function& function_;
  std::vector<bool> live_;
  bool marked_more_ = false;
  bool changed_ = false;
};

}  // namespace

bool remove_dead_code(Function& function) { return DeadCode(function).run(); }

}  // namespace rl
