#pragma once

#include "export/translator/branches.h"

namespace rl::translation {

// The functions that the prelude calls as `ops.static.NAME`. They run at translation time, and either ask about a value
// or make one that Python cannot. Here the prelude picks a spelling by what is known:
//
//   if ops.static.is_known(template): ...
class Intrinsics {
 public:
  Intrinsics(Context& context, EscapeAnalysis& escapes, Lifter& lifter, Branches& branches)
      : context_(context), escapes_(escapes), lifter_(lifter), branches_(branches) {}

  Value apply(std::string_view name, std::span<Value> values);

 private:
  Value as_tuple(const Value& sequence);
  Value rough(const Value& text);
  void admit(const Value& container, std::span<const Value> entry);
  Value make_stream(std::span<const Value> values);
  Value open_stream(const Value& value);
  Value numbers(const Value& nested);

  Context& context_;
  EscapeAnalysis& escapes_;
  Lifter& lifter_;
  Branches& branches_;
};

}  // namespace rl::translation
