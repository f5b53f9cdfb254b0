#include "archive/hooks.h"

#include "ir/protocol.h"

namespace rl {

Value HookedForward::call(Arguments arguments) {
  const auto positional = arguments.values.first(arguments.positional_count());
  if (positional.empty()) fail_as(kTypeError, "{}() needs a module to run", name());
  const Value& self = positional[0];
  Value inputs = Value::tuple({positional.begin() + 1, positional.end()});
  for (const Ref<Callable>& hook : before) {
    const Value changed = rl::call(hook, std::vector<Value>{self, inputs});
    if (!changed.is_none()) inputs = changed.is_tuple() ? changed : Value::tuple({changed});
  }

  std::vector<Value> values{self};
  values.insert(values.end(), inputs.items().begin(), inputs.items().end());
  for (const Value& value : arguments.values.last(arguments.keywords.size())) values.push_back(value);
  Value output = forward->call({values, arguments.keywords});

  for (const Ref<Callable>& hook : after) {
    Value changed = rl::call(hook, std::vector<Value>{self, inputs, output});
    if (!changed.is_none()) output = std::move(changed);
  }
  return output;
}

}  // namespace rl
