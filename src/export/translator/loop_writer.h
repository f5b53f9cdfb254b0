#pragma once

#include "export/translator/dispatcher.h"

namespace rl::translation {

// A For or a While of the IR.
struct Loop {
  bool is_for;
  // Translates one round. It takes the item of a For, then the carried values. The exits that go round again have the
  // condition of a While, then the carried values.
  std::function<Exits(Values)> run_body;
};

// Writes one loop that stays a loop in the saved code.
//
// Its body is translated until the carried values reach a fixed point. Each starts as its initial value, becomes a
// variable if a round changes it, and gets a wider type if a round needs one:
//
//   total = 0                 _1 = unchecked_cast(number, 0)
//   for i in range(99):       for _0 in range(0, 99, 1):
//       total += 0.5            _2 = torch.add(_1, 0.5)
//                               _1 = _2
class LoopWriter {
 public:
  // The parts of the translator that loops use.
  struct Parts {
    Context& context;
    Lifter& lifter;
    Joins& joins;
    Branches& branches;
    StandIns& stand_ins;
    Dispatcher& dispatcher;
  };

  LoopWriter(const Parts& parts, const Loop& loop) : parts_(parts), builder_(parts.context.builder), loop_(loop) {}

  // `control` is the iterable or the first condition. The exits are Yields and Returns.
  Exits write(const Value& control, Values initial);

 private:
  std::function<Value()> start_iteration(const Value& iterable);
  Exits try_body(const std::function<Value()>& next_item);
  Value generalize(const Value& slot, const Value& value);
  Exits close_exits(Exits& exits);
  void assign_slots(const Values& values);
  void add_assignments(const Value& slot, const Value& value, typed::Stmt& assignment);
  void add_loop(std::unique_ptr<typed::Block> body);
  Values carried() const { return {slots_.begin() + (loop_.is_for ? 0 : 1), slots_.end()}; }

  const Parts& parts_;
  Builder& builder_;
  const Loop& loop_;
  typed::Stmt header_{typed::Stmt::Kind::While};
  Values slots_;  // what each round starts with: the condition of a While, then the carried values
  std::unordered_map<const RefCounted*, Value> variables_;  // the parts of the slots that have become variables
  bool has_changed_ = true;
};

}  // namespace rl::translation
