#pragma once

#include "export/translator/escape_analysis.h"

namespace rl::translation {

// How the saved code uses a value.
struct Use {
  bool escapes = false;           // it is stored, so later changes to a container in it must show there
  bool takes_rough_text = false;  // see Residual::is_rough
};

// Lifts values into the saved code: gives an expression that has the value at run time, as a wanted type.
//
//   2 as a float                       2.0
//   a residual int `n` as a float      float(n)
//   [x, None] as a list of optionals   annotate(List[Optional[Tensor]], [unchecked_cast(...), annotate(...)])
class Lifter {
 public:
  Lifter(Context& context, EscapeAnalysis& escapes) : context_(context), escapes_(escapes) {}

  typed::Expr lift(const Value& value, const Type& type, Use use = {});
  // As its own type.
  typed::Expr lift(const Value& value) { return lift(value, script_type_of(value)); }
  // A new container with the items of a virtual one. `use` applies to the items alone.
  typed::Expr lift_items(const Value& container, const Type& type, Use use);
  // It is an obstacle if the residual's code would not give the program's value here.
  void check_use(const Residual& value, Use use = {});

  // For a value that the program has just made. A container stays virtual, unless an earlier try found that it must
  // exist at run time. Then this writes the code that makes it, and gives the residual.
  Value allocate(const Value& value);

 private:
  typed::Expr lift_residual(const Residual& value, const Type& type, Use use);
  typed::Expr lift_constant(const Value& value, const Type& type);

  Context& context_;
  EscapeAnalysis& escapes_;
};

// Whether it is a variant of a tuple, a dict or a number, such as a torch.Size. TorchScript has only the plain ones.
bool has_flavor(const Value& value);

}  // namespace rl::translation
