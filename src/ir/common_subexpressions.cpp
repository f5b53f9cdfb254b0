#include <map>

#include "ir/passes.h"

namespace rl {
namespace {

class Merger {
 public:
  explicit Merger(Function& function) : function_(function) {}

  // Merges within a block and the blocks inside it. Its values go out of scope at its end, so they are then forgotten.
  void visit(Block& block) {
    std::vector<Key> added;
    std::vector<Instruction> instructions = std::exchange(block.instructions, {});
    for (Instruction& instruction : instructions) {
      substitution_.apply(instruction);
      if (std::optional<Key> key = key_of(instruction)) {
        const auto [entry, is_new] = known_.try_emplace(*key, instruction.outputs[0]);
        if (!is_new) {
          substitution_.replace(instruction.outputs[0], entry->second);
          changed = true;
          continue;
        }
        added.push_back(std::move(*key));
      }
      for (Block& inner : instruction.blocks) visit(inner);
      block.instructions.push_back(std::move(instruction));
    }
    for (const Key& key : added) known_.erase(key);
  }

  bool changed = false;

 private:
  using Key = std::tuple<const void*, Vars, std::string>;

  std::optional<Key> key_of(const Instruction& instruction) const {
    if (instruction.op == Op::Constant) {
      const Value& value = instruction.constant;
      const Vars kind{static_cast<Var>(value.kind())};
      if (value.is_str()) return Key{value.member(), kind, value.as_str()};
      if (value.is_number()) {
        return Key{value.member(), kind, std::to_string(value.as_scalar().to_bits(value.as_scalar().dtype()))};
      }
      if (value.is_none() || value.identity()) return Key{value.identity(), kind, ""};
      return std::nullopt;
    }
    if (instruction.op != Op::Operator) return std::nullopt;
    const Effects effects = effects_of(function_, instruction);
    if (!effects.pure || !effects.result.is_immutable()) return std::nullopt;
    return Key{instruction.target, instruction.inputs, ""};
  }

  Function& function_;
  std::map<Key, Var> known_;
  Substitution substitution_;
};

}  // namespace

bool merge_common_subexpressions(Function& function) {
  Merger merger(function);
  merger.visit(function.body);
  return merger.changed;
}

}  // namespace rl
