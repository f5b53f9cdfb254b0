#pragma once

#include "export/translator/call_writer.h"

namespace rl::translation {

// `with` statements, which the IR has as a prim::Enter followed by a Finally.
//
// A switch of the grad mode, such as `with torch.no_grad():`, stays a `with` in the saved code. Any other manager is
// inlined, and its cleanup is repeated at each exit from the body.
class ContextManagers {
 public:
  ContextManagers(Context& context, Lifter& lifter, Joins& joins, CallWriter& writer)
      : context_(context), lifter_(lifter), joins_(joins), writer_(writer) {}

  // For prim::Enter, and the operators that switch the grad mode or autocast. Nothing for any other.
  std::optional<Value> apply(const Operator& op, std::span<Value> values);
  // For a Finally.
  Exits run_protected(const Path& body, const Path& cleanup);

 private:
  Value swap_autocast(const Value& mode);
  Value swap_gpus_autocast(const Value& mode);
  Value make_grad_switch(Symbol name, std::span<Value> values);
  Exits write_grad_mode(const GradSwitch& manager, const Path& body);

  Context& context_;
  Lifter& lifter_;
  Joins& joins_;
  CallWriter& writer_;
  std::optional<Value> entered_;              // the manager whose Finally comes next
  std::optional<Autocast> autocast_outside_;  // that one
};

}  // namespace rl::translation
