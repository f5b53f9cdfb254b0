// A number that the recorded call reads from a tensor gets a mark, which travels with it through variables, calls and
// containers. Each operator that is known to work alike for any such number becomes a Calculation:
//
//   k = int(scores.argmax())    after the launch, slot 0 = Int(its output)
//   back = int(trail[k])        slot 1 = trail[slot 0], and slot 2 = Int(slot 1)
//   return x * (back + 1)       slot 3 = add(slot 2, 1), which fills an input of the next launch
//
// Any other code that looks at the number, as `if` and `range` do, is heard of through on_look(). An int or a bool must
// then come out the same in a replay, and a float spoils the record.
#include "vm/calculator.h"

#include "graph/devices.h"
#include "runtime/host_containers.h"

namespace rl {
namespace {

constexpr size_t kMostCalculations = 1 << 14;
// Longer lists are quicker to make in the interpreter.
constexpr int64_t kLongestList = 256;
constexpr int kMostDepth = 8;

bool is_one_of(const Operator& op, std::initializer_list<std::string_view> names) {
  const std::string_view name = op.name().text();
  return name.starts_with("aten::") && std::ranges::count(names, name.substr(6)) > 0;
}

// These treat a number just as they treat a tensor that stands for one.
bool is_arithmetic(const Operator& op, Arguments arguments) {
  const auto is_real_tensor = [](const Value& value) { return value.is_plain_tensor(); };
  if (arguments.values.size() != 2 || !arguments.keywords.empty()) return false;
  if (is_one_of(op, {"add", "sub", "mul", "eq", "ne", "lt", "le", "gt", "ge"})) {
    return std::ranges::any_of(arguments.values, is_real_tensor);
  }
  return is_real_tensor(arguments.values[0]) && is_one_of(op, {"div", "add_", "sub_", "mul_", "div_"});
}

bool is_plain_number(const Value& value) { return value.is_number() && !value.member(); }

bool is_position(const Value& index) {
  const auto is_int = [](const Value& item) { return item.is_int() && !item.member(); };
  return is_int(index) || (index.is_tuple() && !index.as_tuple().type && std::ranges::all_of(index.items(), is_int));
}

// False unless it is a number, or the program's own lists and tuples of them.
bool flatten(const Value& data, std::vector<Value>& numbers, int depth = 0) {
  if (is_plain_number(data)) return numbers.push_back(data), true;
  return data.is_sequence() && depth < kMostDepth &&
         !(data.is_list() && (host_container(data) || DictView::of(data))) &&
         std::ranges::all_of(data.items(), [&](const Value& item) { return flatten(item, numbers, depth + 1); });
}

Value without_marks(const Value& value) {
  if (!value.is_sequence()) return value.unmarked();
  std::vector<Value> items;
  std::ranges::transform(value.items(), std::back_inserter(items), without_marks);
  return value.is_list() ? Value::list(std::move(items)) : Value::tuple(std::move(items));
}

}  // namespace

bool Calculator::is_followed(const Value& value) const {
  return marks_.contains(value.mark()) || elements_.contains(value.identity());
}

bool Calculator::holds_followed(const Value& value) const {
  return is_followed(value) ||
         (value.is_tuple() && std::ranges::any_of(value.items(), [&](const Value& item) { return is_followed(item); }));
}

bool Calculator::has_varying_data(const Value& value) const {
  if (!value.is_plain_tensor()) return false;
  const Storage& storage = value.as_tensor().storage();
  return is_followed(value) || (may_vary(storage) && !Recorder::current().known_fill(storage));
}

Replay::Form Calculator::operand_form(const Value& value) {
  if (const auto mark = marks_.find(value.mark()); mark != marks_.end()) {
    return {.kind = Form::Kind::Again, .slot = mark->second};
  }
  if (value.is_tuple()) {
    Form form{Form::Kind::Tuple};
    for (const Value& item : value.items()) form.items.push_back(operand_form(item));
    return form;
  }
  if (!value.is_tensor()) return {.value = value};
  const Tensor x = value.as_tensor();
  Recorder::current().settle(x.storage());
  if (const auto element = elements_.extract(value.identity())) {
    return {.kind = Form::Kind::Again, .slot = element.mapped().first};
  }
  replay_.operands.push_back({memory_of(x.storage()), x.sizes(), x.impl()->map});
  return {.kind = Form::Kind::Operand, .view = static_cast<int>(replay_.operands.size()) - 1};
}

void Calculator::add(Replay::Calculation calculation) {
  if (replay_.calculations.size() >= kMostCalculations) note_obstacle(kReadsData);
  calculation.launches_before = replay_.launches.size();
  calculation.slot = replay_.slot_count++;
  makers_.resize(replay_.slot_count, replay_.calculations.size());
  replay_.calculations.push_back(std::move(calculation));
}

Value Calculator::repeat(const Operator& op, Arguments arguments, bool is_total) try {
  is_calculating_ = true;
  Replay::Calculation calculation{&op};
  for (Value& value : arguments.values) {
    calculation.arguments.push_back(operand_form(value));
    value = without_marks(value);
  }
  Value result = op.call(arguments);
  is_calculating_ = false;
  if (!is_total) {
    if (!can_fail()) note_obstacle(kReadsData);
    calculation.stack = CallFrame::stack();
  }
  add(std::move(calculation));
  return result;
} catch (...) {
  spoil();
  throw;
}

Value Calculator::follow(const Value& result) {
  const int slot = replay_.calculations.back().slot;
  if (result.is_tensor()) {
    elements_.try_emplace(result.identity(), slot, result);
    return result;
  }
  if (result.is_list()) {
    static const Operator& get_item = find_operator("aten::__getitem__");
    std::vector<Value> items;
    for (const Value& item : result.items()) {
      add({&get_item, {{.kind = Form::Kind::Again, .slot = slot}, {.value = items.size()}}});
      items.push_back(follow(item));
    }
    return Value::list(std::move(items));
  }
  Value number = is_plain_number(result) ? result.marked() : result;
  number.mark() ? void(marks_.try_emplace(number.mark(), slot)) : note_obstacle(kReadsData);
  return number;
}

Tensor Calculator::tensor_of(std::span<const Value> numbers, DType dtype, const Dims& sizes) {
  const Tensor tensor = Tensor::allocate(dtype, sizes);
  Replay::Calculation calculation{.memory = memory_of(tensor.storage())};
  std::byte* next = tensor.storage().buffer->data();
  for (const Value& number : numbers) {
    calculation.arguments.push_back(operand_form(number));
    number.unmarked().as_scalar().store(std::exchange(next, next + size_of(dtype)), dtype);
  }
  add(std::move(calculation));
  varying_.insert(&tensor.storage());
  return tensor;
}

Value Calculator::make_tensor(const Operator& op, Arguments arguments) {
  std::vector<Value> numbers;
  if (!flatten(arguments.values[0], numbers) ||
      std::ranges::none_of(numbers, [&](const Value& number) { return is_followed(number); })) {
    return op.call(arguments);
  }
  arguments.values[0] = without_marks(arguments.values[0]);
  Value result = op.call(arguments);
  const Tensor made = result.is_plain_tensor() ? result.as_tensor() : Tensor();
  // Other conversions may fail.
  if (made && !made.requires_grad() && made.numel() == std::ssize(numbers) &&
      (made.dtype() == DType::Float32 || made.dtype() == DType::Float64 ||
       (made.dtype() == DType::Int64 && std::ranges::all_of(numbers, &Value::is_integral)))) {
    return to_device(tensor_of(numbers, made.dtype(), made.sizes()), made.device());
  }
  note_obstacle(kReadsData);
  return result;
}

Value Calculator::call(const Operator& op, Arguments arguments, bool is_only_read) {
  if (is_spoiled_) {
    elements_.clear();
    spoil();
  }
  const std::span<Value> values = arguments.values;
  if (is_spoiled_ || values.empty()) return op.call(arguments);
  const bool is_plain = arguments.keywords.empty();
  if (is_plain && values.size() == 1 && is_one_of(op, {"item", "Int", "Float", "tolist"}) &&
      has_varying_data(values[0]) && values[0].as_tensor().numel() <= kLongestList) {
    return follow(repeat(op, arguments, !is_one_of(op, {"Int"}) || !is_floating(values[0].as_tensor().dtype())));
  }
  if (marks_.empty()) return op.call(arguments);
  if (is_only_read && is_plain && values.size() == 2 && values[0].is_plain_tensor() && is_position(values[1]) &&
      (is_followed(values[0]) || holds_followed(values[1]))) {
    return follow(repeat(op, arguments, false));
  }
  if (elements_.contains(values[0].identity())) note_obstacle(kReadsData);
  if (is_one_of(op, {"tensor", "as_tensor"}) && arguments.positional_count() > 0) return make_tensor(op, arguments);
  if (std::ranges::none_of(values, [&](const Value& value) { return marks_.contains(value.mark()); })) {
    return op.call(arguments);
  }
  if (is_arithmetic(op, arguments)) {
    Value& number = values[values[0].is_tensor()];
    const Tensor operand = tensor_of({&number, 1}, number.unmarked().as_scalar().dtype(), {});
    operand.impl()->is_number = true;
    number = operand;
  } else if (is_plain && std::ranges::all_of(values, is_plain_number)) {
    std::vector<Type> types;
    std::ranges::transform(values, std::back_inserter(types), Type::of);
    const auto [result, is_pure, is_total] = op.summarize(types);
    if (is_pure && result.kind >= Type::Kind::Bool && result.kind <= Type::Kind::Float) {
      return follow(repeat(op, arguments, is_total));
    }
  }
  return op.call(arguments);
}

void Calculator::on_look(const Value& number) {
  const auto mark = marks_.find(number.mark());
  if (mark == marks_.end() || is_spoiled_) return;
  Replay::Calculation& maker = replay_.calculations[makers_[mark->second]];
  if (!maker.outcome.is_none()) return;
  if (number.is_float() || !can_decide()) return note_obstacle(kReadsData);
  maker.outcome = number.unmarked();
  replay_.has_decisions = true;
}

}  // namespace rl
