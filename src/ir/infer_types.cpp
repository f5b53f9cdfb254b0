#include "ir/passes.h"

namespace rl {
namespace {

// Bounds a type that a long chain of tuples would keep growing.
constexpr size_t kLargestType = 64;

size_t size_of(const Type& type) {
  size_t size = 1;
  for (const Type& item : type.items) size += size_of(item);
  return size;
}

// Forward dataflow to a fixed point. Types only widen, so it terminates.
class Inference {
 public:
  explicit Inference(Function& function) : function_(function), seen_(function.types.size()) {}

  void run() {
    std::ranges::fill(function_.types, Type());
    for (size_t i = 0; i < function_.parameters.size(); ++i) {
      flow(function_.parameters[i].type, function_.body.parameters[i]);
    }
    do {
      changed_ = false;
      visit(function_.body, nullptr, nullptr);
    } while (changed_);
  }

 private:
  // Whether that widens it.
  bool flow(Type type, Var into) {
    Type& known = function_.types[into];
    const bool is_seen = std::exchange(seen_[into], true);
    if (is_seen && type == known) return false;
    if (is_seen) type = Type::join(known, type);
    if (size_of(type) > kLargestType) type = Type();
    const bool widens = is_seen && type != known;
    known = std::move(type);
    return widens;
  }

  // Pairs the last `count` entries of both lists, since a loop's may start with its condition, iterable or item.
  bool flow(const Vars& from, const Vars& into, size_t count) {
    bool widens = false;
    for (size_t i = 1; i <= count; ++i) widens |= flow(function_.types[from[from.size() - i]], into[into.size() - i]);
    return widens;
  }

  // Only a loop's parameters get types after they have been used, so only they call for another pass.
  void carry(const Vars& values, const Instruction& loop) {
    changed_ |= flow(values, loop.blocks[0].parameters, loop.outputs.size());
    flow(values, loop.outputs, loop.outputs.size());
  }

  void visit(const Block& block, const Instruction* owner, const Instruction* loop) {
    for (const Instruction& instruction : block.instructions) {
      const Type& first = instruction.inputs.empty() ? unknown_ : function_.types[instruction.inputs[0]];
      if (is_loop(instruction.op)) {
        if (instruction.op == Op::For) {
          flow(first.kind == Type::Kind::Range ? Type::Kind::Int : Type::Kind::Any,
               instruction.blocks[0].parameters[0]);
        }
        carry(instruction.inputs, instruction);
        visit(instruction.blocks[0], &instruction, &instruction);
      } else if (!instruction.blocks.empty()) {
        for (const Block& inner : instruction.blocks) visit(inner, &instruction, loop);
      } else if (instruction.op == Op::Continue || instruction.op == Op::Break ||
                 (instruction.op == Op::Yield && owner == loop)) {
        carry(instruction.inputs, *loop);
      } else if (instruction.op == Op::Yield) {
        flow(instruction.inputs, owner->outputs, instruction.inputs.size());
      } else if (instruction.op == Op::Unpack) {
        const bool known = first.kind == Type::Kind::Tuple && first.items.size() == instruction.outputs.size() &&
                           instruction.constant.is_none();
        for (size_t i = 0; i < instruction.outputs.size(); ++i) {
          flow(known ? first.items[i] : unknown_, instruction.outputs[i]);
        }
      } else if (!instruction.outputs.empty()) {
        flow(effects_of(function_, instruction).result, instruction.outputs[0]);
      }
    }
  }

  Function& function_;
  std::vector<uint8_t> seen_;
  const Type unknown_;
  bool changed_ = false;
};

}  // namespace

void infer_types(Function& function) { Inference(function).run(); }

}  // namespace rl
