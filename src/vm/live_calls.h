#pragma once

#include "vm/calculator.h"
#include "vm/survey.h"

namespace rl {

// The numbers and tensors among the arguments and in their tuples, in order.
void for_each_leaf(std::span<const Value> arguments, const std::function<void(const Value&)>& visit);

// The part of a recording (recording.cpp) that follows the numbers and sizes that are new in each call.
class LiveCalls : public Calculator {
 public:
  Value call(const Operator& op, Arguments arguments, bool is_only_read) override;
  void on_look(const Value& number) override;

 protected:
  // Marks those leaves of the arguments that are live, and gives the arguments their forms.
  void take_arguments(std::span<Value> arguments, const std::vector<bool>& changes);
  // Whether an attribute has another outline than it had in the call before.
  bool has_changed(Symbol name, const Value& value) const {
    return survey_ && !survey_->agrees(operations_, name, value);
  }
  // Marks the value, and gives the form that matches it.
  Form make_live(Value& value);
  bool is_live(const Value& value) const { return survey_ && marks_.contains(value.mark()); }
  // In place of a launch, for the graph of a live call.
  void note_live_run(const Job& job, Device device, std::span<Storage* const> slots, bool has_checks);
  // Once the result and the stores have their forms.
  void finish_live_calls();

  const Survey* survey_ = nullptr;  // of the call before; with none, nothing is live
  bool is_in_live_call_ = false;

 private:
  bool holds_live(const Value& value, int depth) const;
  Value call_live(const Operator& op, Arguments arguments, bool makes_tensors, size_t operation);
  Form argument_form(Value& value, std::vector<bool>::const_iterator& changes);
  // How a replay gets the argument. It takes the marks off.
  Form operand_form(Value& value, int depth);
  Form result_form(Value& part, bool is_settled);
  Form placed_form(const Value& tensor);
  void note_write(const Value& value);

  size_t operations_ = 0;
  std::vector<Ref<Storage>> held_;  // so that no address means two things
  std::vector<int> live_views_;     // the slots of live tensors over one of the record's memories
};

}  // namespace rl
