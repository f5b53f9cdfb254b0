#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/source.h"
#include "runtime/type.h"

// The IR that the translator writes: statically typed, structured statements over named variables. It is not SSA, since
// TorchScript source is not. Saving prints it (script_printer.h), and ONNX export interprets it (flat_call.h).
//
//   _0 = torch.gt(n, 0)     Assign {Variable _0} {Call aten::gt (Variable n, Literal 0)}
//   if _0:                  If {Variable _0}
//     _1 = n                  body:      Assign {Variable _1} {Variable n}
//   else:
//     _1 = 0                  else_body: Assign {Variable _1} {Literal 0}
namespace rl::typed {

struct Expr {
  enum class Kind : uint8_t {
    Variable,       // `name`
    Literal,        // `value`: None, a bool, an int, a float or a string
    Constant,       // the entry of the program's constants whose index is `value`
    Call,           // (arguments...) of the operator `name`, such as "aten::add"
    MethodCall,     // (receiver, arguments...) of the method `name`
    Attribute,      // (object) -> its attribute `name`
    TupleItem,      // (tuple, index)
    ListItem,       // (list, index)
    Tuple,          // (items...); a named tuple has its type in `types`
    List,           // (items...)
    Dict,           // (key, item, key, item...)
    Annotate,       // (literal or container) as types[0]
    Cast,           // (value) as types[0], unchecked
    Uninitialized,  // a types[0] that is never read
    IsInstance,     // (value) -> whether it is a types[0]
    IsAnyOf,        // (value) -> whether it is one of `types`
  };

  Kind kind;
  std::vector<Expr> operands = {};
  std::string name = {};
  Value value = {};
  std::vector<Type> types = {};
  Symbol keyword = {};  // if it is an argument that is passed by name
};

Expr variable(std::string name);
// For a value that `literal_of` can spell. A dtype becomes an int, and a device a call that makes it.
Expr literal(const Value& value);
Expr call(std::string op, std::vector<Expr> arguments = {});
Expr attribute(Expr object, Symbol name);

class Block;

struct Stmt {
  enum class Kind : uint8_t {
    Assign,       // targets = values, all at once
    Evaluate,     // values[0], for its effects
    Return,       // values[0]
    If,           // values[0] chooses `body` or `else_body`, which may be null
    For,          // targets[0] runs through range(values...)
    While,        // values[0] is the condition
    GradMode,     // runs `body` with gradients set to values[0]; targets[0] holds the context manager
    Break,        // out of the innermost loop
    Unreachable,  // follows a call that raises, which TorchScript does not take as the end of a path
  };

  Kind kind;
  std::vector<Expr> targets = {};
  std::vector<Expr> values = {};
  std::unique_ptr<Block> body = nullptr;
  std::unique_ptr<Block> else_body = nullptr;
  Ref<const Site> site = nullptr;
};

// A nested block keeps its address, so statements can still be added to it after its parent has grown.
class Block {
 public:
  // Gives the statement the user's line that is being translated. The result is valid until the next change.
  Stmt& add(Stmt statement);
  void assign(Expr target, Expr value);
  void evaluate(Expr value);
  // Moves the statements of `other` to the end of this block.
  void splice(Block& other);
  void drop_trailing_unreachable();

  const std::vector<Stmt>& statements() const { return statements_; }

 private:
  std::vector<Stmt> statements_;
};

// Throws an Obstacle if blocks nest too deeply for the code that recurses over them. `depth` is that of `block` itself.
void check_nesting(const Block& block, int depth);

struct Method {
  struct Parameter {
    Symbol name;
    Type type;
    std::optional<Expr> default_value = {};
  };

  Symbol name;
  std::vector<Parameter> parameters = {};  // apart from self
  Type result = {};
  Block body = {};
};

}  // namespace rl::typed
