#include <unordered_map>

#include "ir/passes.h"
#include "runtime/operator.h"
#include "runtime/protocol.h"

namespace rl {
namespace {

// Folding must take little time and memory, since the branch may never run.
constexpr double kMostSize = 4096;

// Estimates the cost of folding with these operands. An int counts as its magnitude, since it may be a repeat count or
// a width, as in "ab" * n.
double size_of(std::span<const Value> values) {
  double size = 0;
  for (size_t i = 0; i < values.size() && size <= kMostSize; ++i) {
    const Value& value = values[i];
    size += 1;
    if (value.is_int()) size += std::abs(value.as_float());
    if (value.is_str()) size += static_cast<double>(value.as_str().size());
    if (value.is_tuple()) size += size_of(value.items());
    if (value.kind() == Value::Kind::Range) size += static_cast<double>(value.as_range().size());
  }
  return size;
}

class Folder {
 public:
  explicit Folder(Function& function) : function_(function) {}

  void visit(Block& block) {
    std::vector<Instruction> instructions = std::exchange(block.instructions, {});
    for (Instruction& instruction : instructions) add(std::move(instruction), block);
  }

  bool changed = false;

 private:
  const Value* constant_of(Var var) const {
    const auto known = constants_.find(var);
    return known == constants_.end() ? nullptr : &known->second;
  }

  void add(Instruction instruction, Block& block) {
    // Skip unreachable code: a branch that was inlined here may have ended in a return, break or raise.
    if (!block.instructions.empty() && is_terminator(block.instructions.back().op)) return;
    substitution_.apply(instruction);
    if (choose_branch(instruction, block) || forward_items(instruction)) {
      changed = true;
      return;
    }
    if (std::optional<Value> value = compute(instruction)) {
      instruction = {.op = Op::Constant, .outputs = instruction.outputs, .site = instruction.site, .constant = *value};
      changed = true;
    }
    if (instruction.op == Op::Constant && instruction.constant.is_immutable()) {
      constants_[instruction.outputs[0]] = instruction.constant;
      function_.types[instruction.outputs[0]] = Type::of(instruction.constant);
    }
    if (instruction.op == Op::Operator && instruction.target->name() == "prim::TupleConstruct") {
      tuples_[instruction.outputs[0]] = instruction.inputs;
    }
    for (Block& inner : instruction.blocks) visit(inner);
    block.instructions.push_back(std::move(instruction));
  }

  bool choose_branch(Instruction& instruction, Block& block) {
    const Value* condition = instruction.op == Op::If ? constant_of(instruction.inputs[0]) : nullptr;
    if (!condition) return false;
    for (Instruction& inner : instruction.blocks[truth(*condition) ? 0 : 1].instructions) {
      if (inner.op != Op::Yield) {
        add(std::move(inner), block);
        continue;
      }
      substitution_.apply(inner);
      for (size_t i = 0; i < inner.inputs.size(); ++i) substitution_.replace(instruction.outputs[i], inner.inputs[i]);
    }
    return true;
  }

  bool forward_items(const Instruction& instruction) {
    if (instruction.op != Op::Unpack || !instruction.constant.is_none()) return false;
    const auto tuple = tuples_.find(instruction.inputs[0]);
    if (tuple == tuples_.end() || tuple->second.size() != instruction.outputs.size()) return false;
    for (size_t i = 0; i < tuple->second.size(); ++i) substitution_.replace(instruction.outputs[i], tuple->second[i]);
    return true;
  }

  std::optional<Value> compute(const Instruction& instruction) const {
    if (instruction.op != Op::Operator) return std::nullopt;
    std::vector<Value> values;
    for (const Var input : instruction.inputs) {
      if (!constant_of(input)) return std::nullopt;
      values.push_back(*constant_of(input));
    }
    const Effects effects = effects_of(function_, instruction);
    const bool is_slice = effects.result.kind == Type::Kind::Slice;
    const bool is_cheap = is_slice || std::ranges::all_of(values, &Value::is_number) || size_of(values) <= kMostSize;
    if (!effects.pure || !is_cheap || !(effects.result.is_immutable() || is_slice)) return std::nullopt;
    try {
      return with_memory_errors([&] { return instruction.target->call({values}); });
    } catch (const Error& error) {
      if (error.is_external() && error.type != kMemoryError) throw;
      return std::nullopt;  // leave the instruction, so that it raises at run time
    }
  }

  Function& function_;
  std::unordered_map<Var, Value> constants_;
  std::unordered_map<Var, Vars> tuples_;
  Substitution substitution_;
};

}  // namespace

bool fold_constants(Function& function) {
  Folder folder(function);
  folder.visit(function.body);
  return folder.changed;
}

}  // namespace rl
