#pragma once

#include "export/translator/branches.h"
#include "export/translator/stand_ins.h"

namespace rl::translation {

// Whose meaning the calling code expects. The prelude's `ops.raw` calls and code from an archive expect TorchScript's.
enum class Semantics : uint8_t { Python, TorchScript };

// Writes a call of one of TorchScript's own operators. It picks the overload, lifts each argument to that overload's
// type, and types the result:
//
//   x.view(2, n)      _0 = torch.view(x, [2, n])
class CallWriter {
 public:
  CallWriter(Context& context, EscapeAnalysis& escapes, Lifter& lifter, Branches& branches, StandIns& stand_ins)
      : context_(context), escapes_(escapes), lifter_(lifter), branches_(branches), stand_ins_(stand_ins) {}

  Value write(const std::string& op, Arguments arguments, Semantics semantics);

 private:
  typed::Expr lift_argument(const Value& value, const Match::Passed& passed, const Type& result, Use use);
  typed::Expr convert_list(const Residual& list, const Type& type);
  Value write_unmatched(const std::string& op, Arguments arguments, Semantics semantics);
  [[noreturn]] void reject(const std::string& op, Arguments arguments);

  Context& context_;
  EscapeAnalysis& escapes_;
  Lifter& lifter_;
  Branches& branches_;
  StandIns& stand_ins_;
};

}  // namespace rl::translation
