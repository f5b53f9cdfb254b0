#pragma once

#include "export/translator/iterators.h"
#include "export/translator/lifter.h"
#include "export/translator/stand_ins.h"

namespace rl::translation {

// Runs an operator at translation time, if its arguments allow that. They need not be wholly known: `len([x, y])` and
// `[x, y][0]` fold, because the real operator never looks into x or y. If it does, they throw NeedsValue.
class ConstantFolder {
 public:
  ConstantFolder(Builder& builder, EscapeAnalysis& escapes, Iterators& iterators, Lifter& lifter, StandIns& stand_ins)
      : builder_(builder), escapes_(escapes), iterators_(iterators), lifter_(lifter), stand_ins_(stand_ins) {}

  // Nothing if the call has to be made at run time.
  std::optional<Value> fold(const Operator& op, Arguments arguments);

 private:
  Value adopt_result(const Value& result, std::span<const Value> arguments);

  Builder& builder_;
  EscapeAnalysis& escapes_;
  Iterators& iterators_;
  Lifter& lifter_;
  StandIns& stand_ins_;
};

}  // namespace rl::translation
