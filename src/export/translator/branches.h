#pragma once

#include "export/translator/joins.h"

namespace rl::translation {

// Parts the current path in two or more, and ends the paths that raise.
//
// A value of several possible types is split where an operator needs one. With `x: Optional[int]`, `x + 1` becomes:
//
//   _0 = torch.__is__(x, None)
//   if _0:
//     ops.prim.RaiseException("...", "builtins.TypeError")
//   _1 = torch.add(unchecked_cast(int, x), 1)
class Branches {
 public:
  Branches(Context& context, Lifter& lifter, Joins& joins) : context_(context), lifter_(lifter), joins_(joins) {}

  // Takes one path if the condition is known, and otherwise writes an `if` with both.
  Exits branch(const Value& condition, const Path& if_true, const Path& if_false);
  // Runs `on_option` for each type of a union or each option of a Choice, and merges the results.
  Value split(const Value& value, const std::function<Value(const Value&)>& on_option);
  // Calls a function, or each of a Choice of functions.
  Value call(const Value& callee, Arguments arguments);

  // Writes code that raises, and throws a DeadEnd.
  [[noreturn]] void raise(std::string_view kind, const Value& message);
  // The same for an error that came at translation time, and so will come whenever the program gets here.
  [[noreturn]] void raise_foreseen(const Error& error);

 private:
  Value narrow(const Value& value, const Type& type);
  Exits run_option(const Value& option, const std::function<Value(const Value&)>& on_option);

  Context& context_;
  Lifter& lifter_;
  Joins& joins_;
};

}  // namespace rl::translation
