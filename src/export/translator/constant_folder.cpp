#include "export/translator/constant_folder.h"

#include <algorithm>

#include "export/translator/operator_facts.h"

namespace rl::translation {
namespace {

bool is_worth_trying(const Operator& op, std::span<const Value> values) {
  if (!op.exists() || op.has(kNeedsRunTime)) return false;
  // An object's special methods may decide the result, and only running the operator finds them.
  const auto is_stand_in = [](const Value& value) { return value.object_as<ObjectStandIn>() != nullptr; };
  if (op.has(kHoldsArguments) || std::ranges::any_of(values, is_stand_in)) return true;
  const bool on_container = !values.empty() && !is_opaque(values[0]) && values[0].identity();
  return !makes_only_tensors(op) && (on_container || std::ranges::none_of(values, is_opaque));
}

bool is_iterator(const Value& value) { return value.object_as<Iterator>() != nullptr; }

}  // namespace

std::optional<Value> ConstantFolder::fold(const Operator& op, Arguments arguments) {
  const std::span<Value> values = arguments.values;
  if (!is_worth_trying(op, values)) return std::nullopt;
  const bool is_known = std::ranges::none_of(values, [](const Value& value) { return any_part(value, is_opaque); });
  if (!op.has(kHoldsArguments)) {
    for (const Value& value : values) iterators_.check_use(value);
  }
  if (op.has(kWalksItems) && (!is_known || std::ranges::any_of(values, &Value::is_object))) return std::nullopt;

  const int variables = builder_.variable_count();
  const auto give_up = [&]() -> std::optional<Value> {
    // The call cannot be repeated at run time if the attempt has already written code or advanced an iterator.
    if (variables != builder_.variable_count() || std::ranges::any_of(values, is_iterator)) {
      obstruct(format("TorchScript cannot do {} on these values", op.name()));
    }
    if (!values.empty()) escapes_.check_change(values[0]);
    return std::nullopt;
  };
  Values copies(values.begin(), values.end());
  try {
    const Value result = op.call({copies, arguments.keywords});
    if (any_part(result, [](const Value& part) { return part.is_tensor(); })) return give_up();
    if (!values.empty()) escapes_.check_change(values[0]);
    return adopt_result(result, values);
  } catch (const NeedsValue&) {
    return give_up();
  } catch (const Error& error) {
    // A named tuple that the saved code computes has lost its real class, which may have the attribute.
    if (error.type == kAttributeError && values[0].is_tuple() && !is_known) obstruct(error.message);
    const bool is_lookup = error.type == kIndexError || error.type == kKeyError || error.type == kAttributeError;
    if (is_known || is_lookup || error.is_external()) throw;
    return give_up();
  }
}

// A real method or object in the result is wrapped, so that the program's use of it is translated and not run.
Value ConstantFolder::adopt_result(const Value& result, std::span<const Value> arguments) {
  if (const auto* bound = result.object_as<BoundMethod>(); bound && !Value(bound->method).object_as<BoundMethod>()) {
    const Ref<Callable> method = stand_ins_.adopt_function(bound->method);
    if (method.get() == bound->method.get()) return result;
    return make_ref<BoundMethod>(bound->receiver, method);
  }
  if (is_iterator(result)) {
    iterators_.track(result, arguments);
    return result;
  }
  if (!arguments.empty() && arguments[0].member() && result.is_object()) return stand_ins_.adopt(result);
  return lifter_.allocate(result);
}

}  // namespace rl::translation
