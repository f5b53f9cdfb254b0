#include "runtime/exceptions.h"

#include <map>
#include <mutex>

#include "runtime/protocol.h"

namespace rl {
namespace {

ForeignException* foreign(const Exception& exception) {
  return dynamic_cast<ForeignException*>(exception.error.host_exception.get());
}

}  // namespace

std::string Exception::repr() const {
  if (ForeignException* original = foreign(*this)) return rl::repr(original->as_object());
  std::vector<std::string> parts;
  for (const Value& argument : arguments) parts.push_back(rl::repr(argument));
  return format("{}({})", error.type, join(parts));
}

std::optional<Value> Exception::find_attribute(Symbol name) {
  if (name == "__cause__" && (!cause.is_none() || !foreign(*this))) return cause;
  if (ForeignException* original = foreign(*this)) return rl::find_attribute(original->as_object(), name);
  if (name == "value" && error.type == "StopIteration") return arguments.empty() ? Value() : arguments[0];
  return name == "args" ? std::optional(Value::tuple(arguments)) : std::nullopt;
}

void Exception::set_attribute(Symbol name, Value value) {
  ForeignException* original = foreign(*this);
  if (!original) fail_as(kUnsupported, "setting an attribute of a {} is not supported", error.type);
  original->as_object().as_object().set_attribute(name, std::move(value));
}

Ref<Callable> Exception::find_method(Symbol name) {
  ForeignException* original = name.text().starts_with("__") ? nullptr : foreign(*this);
  return original ? original->as_object().as_object().find_method(name) : nullptr;
}

Value Exception::type() {
  ForeignException* original = foreign(*this);
  return original ? original->as_object().as_object().type() : exception_type(error.type);
}

Value ExceptionType::call(Arguments arguments) {
  std::vector<Value> values(arguments.values.begin(), arguments.values.end());
  const std::string message = values.empty()       ? ""
                              : values.size() > 1  ? rl::repr(Value::tuple(values))
                              : name_ == kKeyError ? rl::repr(values[0])
                                                   : str(values[0]);
  const auto exception = make_ref<Exception>(Error(name_, message, {}));
  exception->arguments = std::move(values);
  return exception;
}

std::optional<bool> ExceptionType::has_instance(const Value& value) {
  const auto* exception = value.object_as<Exception>();
  if (!exception) return false;
  ForeignException* original = foreign(*exception);
  return original ? original->derives_from(name_) : error_derives_from(exception->error.type, name_);
}

Value exception_type(std::string_view name) {
  static auto& types = *new std::map<std::string, Value>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  Value& type = types[std::string(name)];
  if (type.is_none()) type = make_ref<ExceptionType>(std::string(name));
  return type;
}

Ref<Exception> exception_of(const Error& error) {
  Ref<Exception> exception(dynamic_cast<Exception*>(error.host_exception.get()));
  if (exception) {
    exception->error.stack = error.stack;
  } else {
    exception = make_ref<Exception>(error);
    if (!error.message.empty()) exception->arguments.emplace_back(error.message);
  }
  return exception;
}

Ref<Exception> exception_of(const Value& raised) {
  const bool is_class = raised.is_object() && raised.as_object().as_callable();
  const Value made = is_class ? call(raised, std::vector<Value>()) : raised;
  Ref<Exception> exception(made.object_as<Exception>());
  if (!exception) fail_as(kTypeError, "exceptions must derive from BaseException, and '{}' does not", type_name(made));
  return exception;
}

void raise(const Value& exception) {
  const Ref<Exception> instance = exception_of(exception);
  Error error(instance->error.type, instance->error.message);
  if (!instance->error.stack.empty()) error.stack = instance->error.stack;
  error.host_exception = instance;
  throw std::move(error);
}

}  // namespace rl
