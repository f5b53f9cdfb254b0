#pragma once

#include "runtime/operator.h"
#include "vm/inventory.h"

namespace rl {

// The part of a recording (recording.cpp) that follows numbers out of tensors, so that a replay can work them out anew.
class Calculator : public Inventory {
 public:
  Value call(const Operator& op, Arguments arguments, bool is_only_read) override;
  void on_look(const Value& number) override;

 protected:
  static constexpr std::string_view kReadsData = "reads a tensor's values";

  // Whether a replay may find other data there.
  virtual bool may_vary(const Storage& storage) const = 0;
  // Whether a replay that has come this far could start again in the interpreter.
  virtual bool can_decide() const = 0;
  // Whether it could do that, or else raise as the interpreter would.
  virtual bool can_fail() const = 0;

  bool is_calculating_ = false;  // so a look at a tensor's data is one that the replay repeats

 private:
  bool is_followed(const Value& value) const;
  bool holds_followed(const Value& value) const;
  bool has_varying_data(const Value& value) const;
  // How a replay gets the argument. A tensor is computed first.
  Form operand_form(const Value& value);
  // Calls the operator, and has replays call it.
  Value repeat(const Operator& op, Arguments arguments, bool is_total);
  // Gives back the result of the last calculation, which is followed from now on.
  Value follow(const Value& result);
  // A tensor of the numbers, which replays fill anew.
  Tensor tensor_of(std::span<const Value> numbers, DType dtype, const Dims& sizes);
  Value make_tensor(const Operator& op, Arguments arguments);
  void add(Replay::Calculation calculation);

  std::vector<size_t> makers_;  // for a slot, the calculation that fills it
  // The views that are on their way to being read, with their slots.
  std::unordered_map<const void*, std::pair<int, Value>> elements_;
};

}  // namespace rl
