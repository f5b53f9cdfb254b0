#include "ir/exceptions.h"

#include "ir/protocol.h"

namespace rl {

Value ExceptionType::call(Arguments arguments) {
  const std::vector<Value> values(arguments.values.begin(), arguments.values.end());
  const std::string message = values.empty()       ? ""
                              : values.size() == 1 ? str(values[0])
                                                   : rl::repr(Value::tuple(values));
  return make_ref<Exception>(Error(name_, message, {}));
}

std::optional<bool> ExceptionType::has_instance(const Value& value) {
  const auto* exception = value.object_as<Exception>();
  return exception && error_derives_from(exception->error.type, name_);
}

void raise(const Value& exception) {
  const bool is_class = exception.is_object() && exception.as_object().as_callable();
  const Value made = is_class ? call(exception, std::vector<Value>()) : exception;
  const auto* instance = made.object_as<Exception>();
  if (!instance) fail_as(kTypeError, "exceptions must derive from BaseException, and '{}' does not", type_name(made));
  Error error(instance->error.type, instance->error.message);
  if (!instance->error.stack.empty()) error.stack = instance->error.stack;
  error.host_exception = instance->error.host_exception;
  throw std::move(error);
}

}  // namespace rl
