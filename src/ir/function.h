#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/source.h"
#include "runtime/parameters.h"

namespace rl {

class Operator;
struct Function;

// A value in SSA form: an index into its function's types.
using Var = int32_t;
using Vars = std::vector<Var>;

// Control flow is structured. A block ends with a terminator, which may leave several blocks at once.
enum class Op : uint8_t {
  Constant,      // -> constant
  Operator,      // (arguments...) -> result of `target`
  GetAttr,       // (object) -> its attribute `name`
  SetAttr,       // (object, value)
  GetGlobal,     // -> the attribute `name` of the namespace in `constant`, read at run time
  CallFunction,  // (callee, arguments...) -> result
  CallMethod,    // (receiver, arguments...) -> result of its method `name`
  Unpack,        // (iterable) -> items...; `constant` is the index of the starred target, or None
  Closure,       // (cells..., defaults...) -> `function` as a value
  If,            // (condition) -> what the chosen block yields
  For,           // (iterable, carried...) -> carried...; the block takes (item, carried...) and yields carried...
  While,         // (condition, carried...) -> carried...; the block takes carried... and yields (condition, carried...)
  Try,           // -> what either block yields; the second takes an exception that the first raised
  Finally,  // -> what the first block yields; the second runs however the first ends, and takes the exception or None

  Yield,        // (results...) to the node that owns the block
  Continue,     // as a Yield of the innermost loop's block
  Break,        // (carried...) out of the innermost loop
  Return,       // (result)
  Raise,        // (exception)
  Unreachable,  // ends a block after an instruction whose branches all exit early
};

constexpr bool is_terminator(Op op) { return op >= Op::Yield; }
constexpr bool is_loop(Op op) { return op == Op::For || op == Op::While; }

struct Instruction;

struct Block {
  Vars parameters;
  std::vector<Instruction> instructions;
};

struct Instruction {
  Op op;
  Vars inputs = {};
  Vars outputs = {};
  Ref<const Site> site = nullptr;
  Symbol name = {};
  std::vector<Symbol> keywords = {};  // of the last inputs
  Value constant = {};
  const Operator* target = nullptr;
  std::shared_ptr<const Function> function = nullptr;
  std::vector<Block> blocks = {};
  Symbol scope = {};  // in a trace, the path of the module that ran it
};

struct Function {
  Var add_var(Type type = {}) {
    types.push_back(std::move(type));
    return static_cast<Var>(types.size()) - 1;
  }

  Symbol name;
  Ref<const Site> site;
  std::vector<Parameter> parameters;
  size_t capture_count = 0;  // the body takes the parameters, then this many cells
  Type result;               // as annotated
  bool is_method = false;
  Block body;
  std::vector<Type> types;  // of each Var
};

// Visits the instructions of a block and of its nested blocks, in preorder.
template <class BlockType, class Visit>
void for_each_instruction(BlockType& block, Visit&& visit) {
  for (auto& instruction : block.instructions) {
    visit(instruction);
    for (auto& inner : instruction.blocks) for_each_instruction(inner, visit);
  }
}

// In TorchScript's style, with values numbered in order.
std::string to_text(const Function& function);
// The function as a method that ignores its module, which is how an archive holds one.
Function with_unused_receiver(Function function);

// Raises if the function is not well formed. `after` names the step that made it.
void verify(const Function& function, std::string_view after);

}  // namespace rl
