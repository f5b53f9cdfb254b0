#pragma once

#include "runtime/object.h"

namespace rl {

// One of Python's built-in exception classes. Calling it makes an Exception.
class ExceptionType : public Callable {
 public:
  explicit ExceptionType(std::string name) : name_(std::move(name)) {}

  std::string name() const override { return name_; }
  std::string type_name() const override { return "type"; }
  std::string repr() const override { return "<class '" + name_ + "'>"; }
  Value call(Arguments arguments) override;
  std::optional<bool> has_instance(const Value& value) override;

 private:
  std::string name_;
};

// The one object for the class of that name.
Value exception_type(std::string_view name);

// An exception that the host made. An Error's `host_exception` is one of these, or the Exception that was raised.
struct ForeignException : RefCounted {
  // As a plain object, for its class and its attributes.
  virtual Value as_object() = 0;
  virtual bool derives_from(const std::string& builtin) = 0;
};

// An error as `except` sees it.
Ref<Exception> exception_of(const Error& error);
// Takes an exception or its class.
Ref<Exception> exception_of(const Value& raised);
// Python's `raise`.
[[noreturn]] void raise(const Value& exception);

}  // namespace rl
