#pragma once

#include "ir/object.h"

namespace rl {

// One of Python's built-in exception classes. Calling it makes an Exception.
class ExceptionType : public Callable {
 public:
  explicit ExceptionType(std::string name) : name_(std::move(name)) {}

  std::string name() const override { return name_; }
  std::string type_name() const override { return "type"; }
  Value call(Arguments arguments) override;
  std::optional<bool> has_instance(const Value& value) override;

 private:
  std::string name_;
};

// Python's `raise`: takes an exception or its class.
[[noreturn]] void raise(const Value& exception);

}  // namespace rl
